"""Command lines for the JVMs: servers, mqadmin and our drivers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import cache, security, settings
from .state import Cluster, Server

QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
FULL_SPEED = ["-XX:+UseParallelGC", "-XX:-UsePerfData"]
# 4.9 needs these to unmap, and so to delete, its store files.
OPENS = [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.nio", "jdk.internal.ref")]


def _java(home: Path, log: str, flags: Sequence[str], extra: Mapping[str, object]) -> list[str]:
    properties = {
        "file.encoding": "UTF-8",
        "jdk.net.hosts.file": cache.hosts_file(),
        "user.home": home,
        "rocketmq.home.dir": home,
        "rmq.logback.configurationFile": home / "conf" / f"logback_{log}.xml",
        "logback.configurationFile": home / "conf" / "logback_tools.xml",
        "rocketmq.client.logUseSlf4j": "true",
        "com.rocketmq.remoting.client.connect.timeout": 30_000,
        **extra,
    }
    return ["java", *(f"-D{key}={value}" for key, value in properties.items()), *flags]


def _main(version: str, main: str, *more_classes: Path) -> list[str]:
    archive = cache.archive_folder(version) / cache.ARCHIVE_FILE
    flags = [f"-XX:SharedArchiveFile={archive}"] if archive.exists() else []
    classpath = os.pathsep.join([cache.classpath(version), *map(str, more_classes)])
    return [*flags, "-cp", classpath, main]


def _pinned(cluster: Cluster) -> list[str]:
    return ["taskset", "-c", cluster.cpus] if cluster.cpus else []


def _proxy_command(cluster: Cluster, server: Server) -> list[str]:
    flags = [*FULL_SPEED, "-Xms1g", "-Xmx1g"] if cluster.bench else [*QUICK_START, "-Xmx512m"]
    properties = security.tls_properties(cluster)
    properties["rocketmq.namesrv.addr"] = cluster.name_server_address
    return [
        *_pinned(cluster),
        *_java(cluster.folder / server.name, "proxy", flags + cluster.jvm_flags, properties),
        *("-cp", cache.proxy_classpath(cluster.version), "org.apache.rocketmq.proxy.ProxyStartup"),
        *("-pc", str(settings.write_proxy(cluster, server))),
    ]


def server_command(cluster: Cluster, server: Server) -> list[str]:
    if server.role == "proxy":
        return _proxy_command(cluster, server)
    if server.role == "namesrv":
        kind, main, flags = "namesrv", "NamesrvStartup", [*QUICK_START, "-Xmx128m"]
    elif cluster.bench:
        kind, main, flags = "broker", "BrokerStartup", [*FULL_SPEED, *OPENS, "-Xms2g", "-Xmx2g"]
    else:
        kind, main, flags = "broker", "BrokerStartup", [*QUICK_START, *OPENS, "-Xmx768m"]
    properties = security.tls_properties(cluster) | {
        "rocketmq.broker.diskSpaceWarningLevelRatio": 0.99,
        "rocketmq.broker.diskSpaceCleanForciblyRatio": 0.99,
    }
    return [
        *_pinned(cluster),
        *_java(cluster.folder / server.name, kind, flags + cluster.jvm_flags, properties),
        *_main(cluster.version, f"org.apache.rocketmq.{kind}.{main}"),
        *("-c", str(settings.write(cluster, server))),
    ]


def _client(cluster: Cluster, flags: Sequence[str], name_server: str) -> list[str]:
    properties = security.tls_properties(cluster)
    properties["rocketmq.namesrv.addr"] = name_server
    if cluster.acl:
        properties["ringpull.access-key"] = security.ADMIN_KEY
        properties["ringpull.secret-key"] = security.ADMIN_SECRET
    return _java(cluster.folder / "clients", "tools", flags, properties)


def mqadmin_command(cluster: Cluster) -> list[str]:
    main = "org.apache.rocketmq.tools.command.MQAdminStartup"
    return _client(cluster, QUICK_START, cluster.name_server_address) + _main(cluster.version, main)


def _driver(version: str, name: str) -> list[str]:
    return _main(version, name, cache.driver(version, name))


def driver_command(cluster: Cluster, name: str) -> list[str]:
    flags = FULL_SPEED if cluster.bench else QUICK_START
    return _client(cluster, flags, cluster.entry_address) + _driver(cluster.version, name)


def standalone_driver_command(version: str, name: str) -> list[str]:
    """For a driver that only calls Apache's classes, and needs no server."""
    home = cache.build_once(
        cache.root() / version / "home",
        lambda folder: settings.write_home(folder, version.startswith("4.")),
    )
    return _java(home, "tools", QUICK_START, {}) + _driver(version, name)
