"""Builds the real-broker suite, and runs it against each version of Apache RocketMQ."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from . import VERSIONS, Failure, servers, state

HERE = Path(__file__).resolve().parent.parent
PACKAGE = HERE.parent
CLUSTER = HERE / "cluster"
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="run", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("--full", action="store_true", help="run the long forms, then all again on epoll")
    option("--version", choices=VERSIONS, action="append", help="default: each of them")
    option("--threads", type=int, default=3, help="tests at once (default: 3)")
    option("--release", action="store_true", help="build with optimisation")
    option("filters", nargs="*", metavar="filter", help="run only tests whose name has this")
    # How this script calls itself once all is built.
    option("--built", nargs=2, help=SUPPRESS)
    option("--isolated", action="store_true", help=SUPPRESS)
    return parser


def _build(args: Namespace, target: str, *selection: str) -> str:
    """Builds with cargo, and returns the path of the target's executable."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *selection]
    command += ["--release"] if args.release else []
    output = subprocess.run(command, cwd=PACKAGE, stdout=subprocess.PIPE, check=True).stdout
    for message in map(json.loads, output.splitlines()):
        if message.get("executable") and message["target"]["name"] == target:
            return str(message["executable"])
    raise Failure(f"cargo built no {target}")


def _isolation() -> list[str]:
    """The command prefix that enters a network namespace, or none."""
    for flags in (["--net"], ["--net", "--map-root-user"]):
        with suppress(FileNotFoundError):
            probe = subprocess.run(["unshare", *flags, "true"], capture_output=True, check=False)
            if probe.returncode == 0:
                return ["unshare", *flags]
    print("warning: cannot enter a network namespace; brokers will be exposed", file=sys.stderr)
    return []


def _build_and_reenter(args: Namespace, arguments: list[str]) -> None:
    """Does all that needs the network, then starts again without it."""
    ringpull = _build(args, "ringpull", "-p", "ringpull-cli")
    suite = _build(
        args, "rocketmq", "-p", "ringpull-tests", "--features=real-broker", "--test=rocketmq"
    )
    for version in args.version or VERSIONS:
        fetch = [str(CLUSTER), "classpath", "--version", version]
        subprocess.run(fetch, stdout=subprocess.DEVNULL, check=True)
    prefix = _isolation()
    command = [*prefix, sys.executable, str(HERE / "run"), "--built", suite, ringpull]
    os.execvp(command[0], command + (["--isolated"] if prefix else []) + arguments)


def _raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _list_tests(command: list[str]) -> set[str]:
    listing = subprocess.check_output([*command, "--list", "--format=terse"], text=True)
    return {line.removesuffix(": test") for line in listing.splitlines()}


def _select(args: Namespace, version: str) -> list[str] | None:
    """The command that runs the tests which apply, if any do. Names the others."""
    marks = ["only_5x" if version.startswith("4.") else "only_4x"]
    marks += [] if args.full else ["only_full"]
    everything = [args.built[0], *args.filters]
    command = everything + [f"--skip={mark}" for mark in marks]
    chosen = _list_tests(command)
    for name in sorted(_list_tests(everything) - chosen):
        print(f"excluded on {version}: {name}", flush=True)
    return [*command, f"--test-threads={args.threads}"] if chosen else None


def _run_tests(command: list[str], environment: dict[str, str]) -> bool:
    with subprocess.Popen(command, cwd=PACKAGE, env=environment, process_group=0) as tests:
        try:
            return tests.wait() == 0
        finally:
            # Ends whatever the tests started and left behind, too.
            with suppress(ProcessLookupError):
                os.killpg(tests.pid, signal.SIGKILL)


def _run_pass(args: Namespace, command: list[str], version: str, driver: str | None) -> bool:
    with tempfile.TemporaryDirectory(prefix="ringpull-suite-") as scratch:
        environment = dict(os.environ) | {
            "TMPDIR": scratch,
            "RINGPULL_CLUSTER": f"{scratch}/shared",
            "RINGPULL_BIN": args.built[1],
            "RINGPULL_FULL": "1" if args.full else "0",
        }
        if driver:
            environment["RINGPULL_DRIVER"] = driver
        up = [str(CLUSTER), "up", "--version", version, "--brokers=2", f"--owner={os.getpid()}"]
        try:
            subprocess.run(up, env=environment, check=True)
            return _run_tests(command, environment)
        finally:
            for saved in list(Path(scratch).glob(f"*/{state.STATE_FILE}")):
                servers.destroy(state.load(saved.parent))


def _run_passes(args: Namespace) -> bool:
    results: list[tuple[bool, str]] = []
    for version in args.version or VERSIONS:
        command = _select(args, version)
        if command is None:
            continue
        subprocess.run([CLUSTER, "prepare", "--version", version], check=True)
        for driver in (None, "epoll") if args.full else (None,):
            title = f"RocketMQ {version}, {driver or 'default'} driver"
            print(f"== {title}", flush=True)
            began = time.monotonic()
            passed = _run_pass(args, command, version, driver)
            results.append((passed, f"{title}, {time.monotonic() - began:.0f} s"))
    if not results:
        raise Failure(f"no test matches {args.filters}")
    for passed, summary in results:
        print("passed:" if passed else "FAILED:", summary)
    return all(passed for passed, _ in results)


def main(arguments: list[str]) -> int:
    args = _parser().parse_intermixed_args(arguments)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if not args.built:
            _build_and_reenter(args, arguments)
        if args.isolated:
            _raise_loopback()
        return 0 if _run_passes(args) else 1
    except (Failure, OSError, subprocess.CalledProcessError) as failure:
        print(f"run: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
