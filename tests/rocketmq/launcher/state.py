"""What a cluster consists of, kept in its folder between commands."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from . import LOOPBACK, Failure
from .process import Process

Role = Literal["namesrv", "master", "slave", "proxy"]
STATE_FILE = "cluster.json"


@dataclass
class Server:
    """A name server, a broker or a proxy. A slave has the `broker_name` of its master."""

    name: str
    role: Role
    port: int
    broker_name: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    process: Process | None = None

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.alive()


@dataclass
class Cluster:
    folder: Path
    version: str
    servers: list[Server]
    acl: bool = False
    tls: str | None = None
    bench: bool = False
    controller: bool = False
    cpus: str | None = None
    jvm_flags: list[str] = field(default_factory=list)

    @property
    def legacy(self) -> bool:
        return self.version.startswith("4.")

    @property
    def name_server_address(self) -> str:
        return ";".join(server.address for server in self.with_role("namesrv"))

    @property
    def entry_address(self) -> str:
        """What a client is given as its name server: the proxies, if there are any."""
        proxies = ";".join(server.address for server in self.with_role("proxy"))
        return proxies or self.name_server_address

    def with_role(self, *roles: Role) -> list[Server]:
        return [server for server in self.servers if server.role in roles]

    def running(self, *roles: Role) -> list[Server]:
        return [server for server in self.with_role(*roles) if server.running]

    def server(self, name: str) -> Server:
        for server in self.servers:
            if server.name == name:
                return server
        known = ", ".join(server.name for server in self.servers)
        raise Failure(f"no server {name!r}; there are: {known}")

    def save(self) -> None:
        partial = self.folder / f"{STATE_FILE}.partial"
        partial.write_text(json.dumps(asdict(self), default=str, indent=1))
        partial.rename(self.folder / STATE_FILE)


def exists(folder: Path) -> bool:
    return (folder / STATE_FILE).exists()


def load(folder: Path) -> Cluster:
    if not exists(folder):
        raise Failure(f"no cluster is up in {folder}")
    saved = json.loads((folder / STATE_FILE).read_text())
    servers = [
        Server(**server | {"process": server["process"] and Process(**server["process"])})
        for server in saved["servers"]
    ]
    return Cluster(**saved | {"folder": folder, "servers": servers})


@contextmanager
def locked(folder: Path) -> Iterator[Cluster]:
    """The cluster, for a command that starts or stops servers."""
    load(folder)
    with open(folder / "lock", "w", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield load(folder)
