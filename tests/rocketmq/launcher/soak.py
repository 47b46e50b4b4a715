"""Keeps a member under load and churn, and fails if it grows or a message is lost."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import SUPPRESS, ArgumentParser, Namespace

from . import VERSIONS, Failure, suite


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="soak", description=__doc__, allow_abbrev=False)
    option = parser.add_argument
    option("minutes", nargs="?", type=int, default=30, help="default: 30")
    option("--version", choices=VERSIONS, default="4.9.7", help="default: 4.9.7")
    option("--release", action="store_true", help="build with optimisation")
    # How this script calls itself once all is built.
    option("--built", nargs=2, help=SUPPRESS)
    option("--isolated", action="store_true", help=SUPPRESS)
    return parser


def _build_and_reenter(args: Namespace, arguments: list[str]) -> None:
    programs = suite.build(args, "soak", "member")
    subprocess.run([suite.CLUSTER, "prepare", "--version", args.version], check=True)
    prefix = suite.isolation()
    command = [*prefix, sys.executable, str(suite.HERE / "soak"), "--built", *programs]
    os.execvp(command[0], command + (["--isolated"] if prefix else []) + arguments)


def _soak(args: Namespace) -> bool:
    with tempfile.TemporaryDirectory(prefix="ringpull-soak-") as scratch:
        # Copies, so that a build in the meantime changes nothing.
        programs = [shutil.copy(program, scratch) for program in args.built]
        command = [*programs, args.version, str(args.minutes)]
        try:
            return suite.run_tests([command], dict(os.environ) | {"TMPDIR": scratch})
        finally:
            suite.destroy_clusters(scratch)


def main(arguments: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    if args.minutes < 1:
        parser.error("the soak needs at least one minute")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not args.built:
            _build_and_reenter(args, arguments)
        if args.isolated:
            suite.raise_loopback()
        return 0 if _soak(args) else 1
    except (Failure, OSError, subprocess.CalledProcessError) as failure:
        print(f"soak: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
