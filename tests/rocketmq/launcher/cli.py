"""Runs a real Apache RocketMQ on loopback, on free ports, in a temporary store."""

import os
import signal
import sys
import tempfile
from argparse import REMAINDER, SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from . import VERSIONS, Failure, commands

DRIVER_COMMANDS = {"produce": "Producer", "consume": "Consumer"}


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _add_settings(parser: ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help=what
    )


def _add_version(parser: ArgumentParser) -> None:
    parser.add_argument("--version", choices=VERSIONS, default=VERSIONS[0])


def _add_up_options(up: ArgumentParser) -> None:
    _add_version(up)
    option = up.add_argument
    option("--brokers", type=int, choices=range(1, 9), default=1, help="broker-a, broker-b, ...")
    option("--name-servers", type=int, choices=range(1, 4), default=1, help="namesrv, namesrv-2")
    option("--slave", action="store_true", help="add broker-a-slave, a readable slave")
    option("--controller", action="store_true", help="the name server elects each broker's master")
    option(
        "--proxy",
        action="count",
        default=0,
        help="add Apache's proxy, and print its address last; given twice, proxy-2 too",
    )
    _add_settings(up, "a setting for every broker")
    option("--jvm", action="append", default=[], metavar="FLAG", help="as in --jvm=-Dkey=value")
    option("--acl", action="store_true", help="ACL 1.0 or 2.0, with admin-key and admin-secret")
    option(
        "--tls",
        choices=("permissive", "enforcing", "mutual"),
        help="serve TLS; DIR/tls gets ca.pem, client.pem and client.key",
    )
    option("--bench", action="store_true", help="full JIT, a 2 GiB heap, full-size store files")
    option("--cpus", metavar="LIST", help="pin the servers, as with taskset -c")
    option("--owner", type=int, metavar="PID", help="go down when this process ends")


def _parser() -> ArgumentParser:
    default = Path(tempfile.gettempdir(), f"ringpull-rocketmq-{os.getuid()}")
    parser = ArgumentParser(prog="cluster", description=__doc__)
    dir_help = f"the cluster's folder (default: $RINGPULL_CLUSTER, or {default})"
    parser.add_argument(
        "--dir", type=Path, default=os.environ.get("RINGPULL_CLUSTER") or default, help=dir_help
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[Namespace], None], summary: str, name: str = "") -> ArgumentParser:
        sub = subcommands.add_parser(
            name or run.__name__,
            help=summary,
            description=summary,
            allow_abbrev=False,
            add_help=name not in DRIVER_COMMANDS,
        )
        sub.add_argument("--dir", type=Path, default=SUPPRESS, help=dir_help)
        sub.set_defaults(run=run)
        return sub

    _add_up_options(add(commands.up, "start a cluster; the last line is the name server's address"))
    down = add(commands.down, "kill the cluster and delete its folder")
    down.add_argument("--after", type=int, metavar="PID", help="wait for this process to end")
    add(commands.status, "print each server's name, address and process id")

    stop = add(commands.stop, "stop one server, keeping its store")
    start = add(commands.start, "start a stopped server, and print its address")
    restart = add(commands.restart, "stop and start one server")
    freeze = add(commands.freeze, "pause one server with SIGSTOP")
    thaw = add(commands.thaw, "let a paused server go on")
    for sub in (stop, start, restart, freeze, thaw):
        sub.add_argument("server", nargs="?", default="broker-a", help="default: broker-a")
    for sub in (stop, restart):
        sub.add_argument("--kill", action="store_true", help="SIGKILL instead of SIGTERM")
    for sub in (start, restart):
        sub.add_argument("--new-port", action="store_true", help="move the broker")
        _add_settings(sub, "a setting for this server, from now on")

    topic = add(commands.topic, "create or resize a topic, and wait for its route")
    topic.add_argument("name")
    topic.add_argument("--queues", type=int, default=4, help="on each broker (default: 4)")
    topic.add_argument("--broker", action="append", default=[], help="only on this broker")
    topic.add_argument("--attributes", help="as in +queue.type=BatchCQ")
    group = add(commands.group, "create or replace a consumer group")
    group.add_argument("name")
    _add_settings(group, "as in retryMaxTimes=2 or consumeEnable=false")
    account = add(commands.account, "create an account that may only consume")
    account.add_argument("key", help="7 characters or more")
    account.add_argument("secret", help="7 characters or more")
    account.add_argument("--topic", action="append", default=[], help="a topic that it may read")
    account.add_argument("--group", action="append", default=[], help="a group that it may join")
    account.add_argument("--no-get", action="store_true", help="ACL 2.0: grant Sub without Get")

    classpath = add(commands.classpath, "print the class path of Apache's jars")
    _add_version(classpath)
    classpath.add_argument("--proxy", action="store_true", help="that of the proxy")
    _add_version(add(commands.prepare, "fetch the jars, and make later starts quicker"))
    add(commands.mqadmin, "run Apache's mqadmin").add_argument("rest", nargs=REMAINDER)
    java = add(commands.java, "run a driver from tests/rocketmq/java")
    java.add_argument("--standalone", choices=VERSIONS, help="with these jars and no cluster")
    java.add_argument("driver")
    java.add_argument("rest", nargs=REMAINDER)
    for name, driver in DRIVER_COMMANDS.items():
        sub = add(commands.java, f"run the Java {driver.lower()}; see its --help", name)
        sub.set_defaults(driver=driver, standalone=None, forwards=True)
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    args, unknown = parser.parse_known_args(arguments)
    if "forwards" in args:
        args.rest = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.dir = args.dir.resolve()
    # An interrupted `up` must get to stop what it started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.run(args)
    except (Failure, OSError) as failure:
        print(f"cluster: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
