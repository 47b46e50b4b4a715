"""Starting and stopping a cluster's servers."""

import random
import shutil
import signal
import socket
import string
import sys
from collections.abc import Callable, Iterable, Sequence

from . import Failure, admin, jvm, remoting, security, settings
from .process import Process, wait_until
from .remoting import Code
from .state import Cluster, Role, Server

LOG_FILE = "output.log"
PROXY_ATTEMPTS = 8


def plan(
    name_servers: int = 1,
    brokers: int = 1,
    slave: bool = False,
    broker_settings: Sequence[tuple[str, str]] = (),
    proxies: int = 0,
) -> list[Server]:
    planned: list[Server] = []

    def add(name: str, role: Role, broker_name: str = "") -> None:
        own_settings = dict(broker_settings) if broker_name else {}
        planned.append(Server(name, role, free_port(planned), broker_name, own_settings))

    for index in range(name_servers):
        add(f"namesrv-{index + 1}" if index else "namesrv", "namesrv")
    for letter in string.ascii_lowercase[:brokers]:
        add(f"broker-{letter}", "master", f"broker-{letter}")
    if slave:
        add("broker-a-slave", "slave", "broker-a")
    for index in range(proxies):
        add(f"proxy-{index + 1}" if index else "proxy", "proxy")
    return planned


def free_port(servers: Iterable[Server]) -> int:
    """A free port whose neighbours are free too: a broker also takes -2 and +1, a proxy +1."""
    taken = {server.port for server in servers}
    # Below the ephemeral range, so that no outgoing connection takes a stopped server's port.
    for port in random.sample(range(12_002, 32_000, 4), 200):
        if port not in taken and all(_can_bind(port + step) for step in (-2, 0, 1)):
            return port
    raise Failure("found no free port")


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def _is_exposed() -> bool:
    return any(name != "lo" for _, name in socket.if_nameindex())


def check_proxies(cluster: Cluster) -> None:
    if not cluster.with_role("proxy"):
        return
    if cluster.legacy:
        raise Failure(f"RocketMQ {cluster.version} has no proxy")
    if _is_exposed():
        raise Failure(
            "the proxy listens on every interface, so it starts only in a network namespace "
            "that has nothing but loopback: see docs/testing.md"
        )


def warn_if_exposed(cluster: Cluster) -> None:
    if _is_exposed():
        ports = "every port" if cluster.legacy else "its replication port"
        print(
            f"warning: RocketMQ {cluster.version} opens {ports} on all interfaces, "
            "and this network namespace has more than loopback",
            file=sys.stderr,
        )


def create(cluster: Cluster) -> None:
    """Fills the cluster's folder and starts every server."""
    for name in ["clients", *(server.name for server in cluster.servers)]:
        settings.write_home(cluster.folder / name, cluster.legacy)
        if cluster.acl:
            security.write_acl_files(cluster.folder / name / "conf")
    if cluster.tls:
        security.write_certificates(cluster)
    start(cluster, cluster.with_role("namesrv", "master"))
    # A slave learns where its master is when it registers.
    start(cluster, cluster.with_role("slave"))
    # A proxy creates a topic on the brokers.
    for proxy in cluster.with_role("proxy"):
        start(cluster, [proxy])


def destroy(cluster: Cluster) -> None:
    stop(cluster.servers, signal.SIGKILL)
    shutil.rmtree(cluster.folder)


def stop(servers: Iterable[Server], how: signal.Signals) -> None:
    processes = [server.process for server in servers if server.process]
    for process in processes:
        process.send(how)
    for process in processes:
        process.wait()


def send(server: Server, number: signal.Signals) -> None:
    if not server.process or not server.running:
        raise Failure(f"{server.name} is not running")
    server.process.send(number)


def start(cluster: Cluster, servers: list[Server]) -> None:
    """Starts servers side by side, and waits until every name server lists every broker."""
    for server in servers:
        if server.running:
            raise Failure(f"{server.name} is already running")
        if server.role == "proxy":
            check_proxies(cluster)
        _spawn(cluster, server)
    for server in servers:
        _await_boot(cluster, server)
    for broker in cluster.running("master", "slave"):
        _await_registration(cluster, broker)


def _spawn(cluster: Cluster, server: Server) -> None:
    log = cluster.folder / server.name / LOG_FILE
    log.write_bytes(b"")
    server.process = Process.spawn(jvm.server_command(cluster, server), log)
    cluster.save()


def _log(cluster: Cluster, server: Server) -> str:
    return (cluster.folder / server.name / LOG_FILE).read_text(errors="replace")


def _await(cluster: Cluster, server: Server, what: str, condition: Callable[[], bool]) -> None:
    def holds() -> bool:
        if not server.running:
            raise Failure(f"{server.name} exited")
        return condition()

    try:
        wait_until(f"{server.name} to {what}", holds)
    except Failure as failure:
        raise Failure(f"{failure}; its log ends:\n{_log(cluster, server)[-4000:]}") from None


def _await_boot(cluster: Cluster, server: Server) -> None:
    sign = "startup successfully" if server.role == "proxy" else "boot success"
    # A proxy exits if one of its first requests takes 3 s, as it can on a busy machine.
    for attempts_left in reversed(range(PROXY_ATTEMPTS if server.role == "proxy" else 1)):
        try:
            return _await(cluster, server, "boot", lambda: sign in _log(cluster, server))
        except Failure:
            if server.running or not attempts_left:
                raise
            _spawn(cluster, server)


def _await_registration(cluster: Cluster, broker: Server) -> None:
    def registered() -> bool:
        listed = all(
            f':{broker.port}"'.encode()
            in remoting.request(cluster, name_server, Code.CLUSTER_INFO).body
            for name_server in cluster.running("namesrv")
        )
        if not listed:
            admin.register(cluster, broker)
        return listed

    _await(cluster, broker, "register", registered)
