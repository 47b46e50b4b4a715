"""What each subcommand does."""

import json
import os
import signal
import sys
import time
from argparse import Namespace
from typing import NoReturn

from . import VERSIONS, Failure, admin, cache, jvm, servers, state, warmup
from .process import Process
from .state import Cluster


def up(args: Namespace) -> None:
    if args.controller and (args.version.startswith("4.") or args.name_servers > 1):
        raise Failure("--controller needs RocketMQ 5 and a single name server")
    if state.exists(args.dir):
        if any(server.running for server in state.load(args.dir).servers):
            raise Failure(f"a cluster is already up in {args.dir}; use `down`, or another --dir")
        down(args)
    args.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(args.dir.iterdir()):
        raise Failure(f"{args.dir} is not empty, and `down` would delete it")
    cluster = Cluster(
        folder=args.dir,
        version=args.version,
        acl=args.acl,
        tls=args.tls,
        bench=args.bench,
        controller=args.controller,
        cpus=args.cpus,
        jvm_flags=args.jvm,
        servers=servers.plan(args.name_servers, args.brokers, args.slave, args.set, args.proxy),
    )
    servers.check_proxies(cluster)
    servers.warn_if_exposed(cluster)
    cluster.save()
    try:
        with state.locked(args.dir) as cluster:
            if args.owner:
                watch = [sys.executable, os.path.abspath(sys.argv[0]), "down", "--dir", args.dir]
                Process.spawn([*map(str, watch), f"--after={args.owner}"], args.dir / "watch.log")
            servers.create(cluster)
    except BaseException:
        servers.destroy(cluster)
        raise
    behind_proxy = cluster.with_role("namesrv") if args.proxy else []
    for server in cluster.with_role("master", "slave") + behind_proxy:
        print(server.name, server.address)
    print(cluster.entry_address)


def down(args: Namespace) -> None:
    if getattr(args, "after", None) and state.exists(args.dir):
        # Holding the folder tells it from a later cluster's at the same path.
        folder = os.open(args.dir, os.O_RDONLY)
        owner = Process.find(args.after)
        while owner.alive() and os.fstat(folder).st_nlink:
            time.sleep(1)
        if not os.fstat(folder).st_nlink:
            return
    if state.exists(args.dir):
        with state.locked(args.dir) as cluster:
            servers.destroy(cluster)


def status(args: Namespace) -> None:
    for server in state.load(args.dir).servers:
        pid = server.process.pid if server.process and server.running else "stopped"
        print(server.name, server.address, pid)


def stop(args: Namespace) -> None:
    with state.locked(args.dir) as cluster:
        servers.stop([cluster.server(args.server)], signal.SIGKILL if args.kill else signal.SIGTERM)


def start(args: Namespace) -> None:
    with state.locked(args.dir) as cluster:
        server = cluster.server(args.server)
        if args.new_port:
            if server.role == "namesrv":
                raise Failure("a name server cannot move: the brokers would not find it")
            server.port = servers.free_port(cluster.servers)
        server.settings |= dict(args.set)
        servers.start(cluster, [server])
        print(server.address)


def restart(args: Namespace) -> None:
    stop(args)
    start(args)


def freeze(args: Namespace) -> None:
    servers.send(state.load(args.dir).server(args.server), signal.SIGSTOP)


def thaw(args: Namespace) -> None:
    servers.send(state.load(args.dir).server(args.server), signal.SIGCONT)


def topic(args: Namespace) -> None:
    admin.create_topic(state.load(args.dir), args.name, args.queues, args.broker, args.attributes)


def group(args: Namespace) -> None:
    config = {key: json.loads(value) for key, value in args.set}
    admin.create_group(state.load(args.dir), args.name, config)


def account(args: Namespace) -> None:
    admin.create_account(
        state.load(args.dir), args.key, args.secret, args.topic, args.group, not args.no_get
    )


def classpath(args: Namespace) -> None:
    print((cache.proxy_classpath if args.proxy else cache.classpath)(args.version))


def prepare(args: Namespace) -> None:
    for name in ("Producer", "Consumer"):
        cache.driver(args.version, name)
    warmup.build_archive(args.version)


def _become(command: list[str]) -> NoReturn:
    # Replacing this process lets the caller signal the JVM itself.
    os.execvp(command[0], command)


def mqadmin(args: Namespace) -> None:
    _become(jvm.mqadmin_command(state.load(args.dir)) + args.rest)


def java(args: Namespace) -> None:
    if args.standalone or "--help" in args.rest:
        version = args.standalone or VERSIONS[0]
        _become(jvm.standalone_driver_command(version, args.driver) + args.rest)
    _become(jvm.driver_command(state.load(args.dir), args.driver) + args.rest)
