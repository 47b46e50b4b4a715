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
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from . import VERSIONS, Failure, servers, state

HERE = Path(__file__).resolve().parent.parent
PACKAGE = HERE.parent
CLUSTER = HERE / "cluster"
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
# Its long form waits for locks to expire, for five minutes, so it runs beside the others.
WAITING = "restarts::killed_orderly"


class Pass(NamedTuple):
    """One run of the tests, with a shared cluster of its own."""

    version: str
    full: bool
    driver: str | None = None

    def __str__(self) -> str:
        forms = "long" if self.full else "short"
        return f"RocketMQ {self.version}, {forms} forms, {self.driver or 'default'} driver"


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="run", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("--full", action="store_true", help="run the long forms, then the short on epoll")
    option("--version", choices=VERSIONS, action="append", help="default: each of them")
    option("--threads", type=int, default=3, help="tests at once (default: 3)")
    option("--release", action="store_true", help="build with optimisation")
    option("filters", nargs="*", metavar="filter", help="run only tests whose name has this")
    # How this script calls itself once all is built.
    option("--built", nargs=2, help=SUPPRESS)
    option("--isolated", action="store_true", help=SUPPRESS)
    return parser


def build(args: Namespace, *targets: str) -> list[str]:
    """Builds the suite and its programs, and returns the paths of these executables."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics"]
    # With --workspace, the libraries are those that `cargo test --workspace` built.
    command += ["--workspace", "--features=ringpull-tests/real-broker"]
    command += ["--test=rocketmq", "--bin=ringpull"]
    command += ["--release"] if args.release else []
    output = subprocess.run(command, cwd=PACKAGE, stdout=subprocess.PIPE, check=True).stdout
    built = {
        message["target"]["name"]: str(message["executable"])
        for message in map(json.loads, output.splitlines())
        if message.get("executable")
    }
    return [built[target] for target in targets]


def isolation() -> list[str]:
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
    suite, ringpull = build(args, "rocketmq", "ringpull")
    for version in args.version or VERSIONS:
        fetch = [str(CLUSTER), "classpath", "--version", version]
        subprocess.run(fetch, stdout=subprocess.DEVNULL, check=True)
        if not version.startswith("4."):
            subprocess.run([*fetch, "--proxy"], stdout=subprocess.DEVNULL, check=True)
    prefix = isolation()
    command = [*prefix, sys.executable, str(HERE / "run"), "--built", suite, ringpull]
    os.execvp(command[0], command + (["--isolated"] if prefix else []) + arguments)


def raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _list_tests(command: list[str]) -> set[str]:
    listing = subprocess.check_output([*command, "--list", "--format=terse"], text=True)
    return {line.removesuffix(": test") for line in listing.splitlines()}


def _select(args: Namespace, this: Pass) -> list[list[str]]:
    """The commands that, side by side, run the tests which apply. Names the other tests."""
    marks = ["only_5x" if this.version.startswith("4.") else "only_4x"]
    marks += [] if this.full else ["only_full"]
    everything = _list_tests([args.built[0], *args.filters])
    excluded = {name for name in everything if any(mark in name for mark in marks)}
    for name in sorted(excluded):
        print(f"excluded on {this.version}: {name}", flush=True)
    chosen = everything - excluded
    waiting = {name for name in chosen if this.full and name.startswith(WAITING)}
    return [
        [args.built[0], "--exact", f"--test-threads={threads}", *sorted(names)]
        for names, threads in ((waiting, len(waiting)), (chosen - waiting, args.threads))
        if names
    ]


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def run_tests(commands: list[list[str]], environment: dict[str, str]) -> bool:
    with ExitStack() as stack:
        running = []
        for command in commands:
            tests = subprocess.Popen(command, cwd=PACKAGE, env=environment, process_group=0)
            running.append(stack.enter_context(tests))
            # Ends whatever the tests started and left behind, too.
            stack.callback(_end_group, tests.pid)
        return {tests.wait() for tests in running} == {0}


def destroy_clusters(scratch: str) -> None:
    for saved in list(Path(scratch).glob(f"*/{state.STATE_FILE}")):
        # A cluster whose owner has just ended may be removing itself.
        with suppress(Failure, FileNotFoundError):
            servers.destroy(state.load(saved.parent))


def _run_pass(args: Namespace, commands: list[list[str]], this: Pass) -> bool:
    with tempfile.TemporaryDirectory(prefix="ringpull-suite-") as scratch:
        environment = dict(os.environ) | {
            "TMPDIR": scratch,
            "RINGPULL_CLUSTER": f"{scratch}/shared",
            "RINGPULL_BIN": args.built[1],
            "RINGPULL_FULL": "1" if this.full else "0",
        }
        if this.driver:
            environment["RINGPULL_DRIVER"] = this.driver
        options = [f"--version={this.version}", "--brokers=2", f"--owner={os.getpid()}"]
        try:
            subprocess.run([CLUSTER, "up", *options], env=environment, check=True)
            return run_tests(commands, environment)
        finally:
            destroy_clusters(scratch)


def _run_passes(args: Namespace) -> bool:
    passes = [Pass(version, args.full) for version in args.version or VERSIONS]
    if args.full:
        # A driver only moves bytes, so one version will do.
        passes.append(Pass(passes[0].version, full=False, driver="epoll"))
    results: list[tuple[bool, str]] = []
    for this in passes:
        commands = _select(args, this)
        if not commands:
            continue
        subprocess.run([CLUSTER, "prepare", "--version", this.version], check=True)
        print(f"== {this}", flush=True)
        began = time.monotonic()
        passed = _run_pass(args, commands, this)
        results.append((passed, f"{this}, {time.monotonic() - began:.0f} s"))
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
            raise_loopback()
        return 0 if _run_passes(args) else 1
    except (Failure, OSError, subprocess.CalledProcessError) as failure:
        print(f"run: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
