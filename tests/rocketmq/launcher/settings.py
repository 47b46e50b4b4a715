"""The configuration files of name servers, brokers and proxies."""

import json
from pathlib import Path

from . import CLUSTER_NAME, LOOPBACK, security
from .state import Cluster, Server

FEATURES: dict[str, object] = {
    "enablePropertyFilter": "true",
    "traceTopicEnable": "true",
    "messageDelayLevel": " ".join(["1s"] * 18),
    "timerPrecisionMs": 100,
}

# A busy machine or a nearly full disk must not fail a test.
TOLERANCE: dict[str, object] = {
    "waitTimeMillsInSendQueue": 60_000,
    "waitTimeMillsInPullQueue": 60_000,
    "osPageCacheBusyTimeOutMills": 60_000,
    "diskMaxUsedSpaceRatio": 95,
    "cleanFileForciblyEnable": "false",
}

# At its defaults an idle 5.5.0 takes over a third of a core to compare its timer wheel with the
# file, and spins for the whole first interval of its transaction metrics.
QUIET_WHEN_IDLE: dict[str, object] = {
    "timerFlushIntervalMs": 600_000,
    "transactionMetricFlushInterval": 500,
}

SMALL_STORE: dict[str, object] = {
    "mappedFileSizeCommitLog": 16 << 20,
    "mappedFileSizeConsumeQueue": 200_000,
    "maxHashSlotNum": 10_000,
    "maxIndexNum": 400_000,
    # Only full files are compacted. These hold up to 1,000 messages, and are looked at every 3 s.
    "compactionMappedFileSize": 230_000,
    "compactionCqMappedFileSize": 46_000,
    "compactionScheduleInternal": 1000,
    "maxOffsetMapSize": 4 << 20,
}

# The broker's own file sizes, without the background work that no benchmark needs.
BENCH_STORE: dict[str, object] = {"messageIndexEnable": "false", "timerWheelEnable": "false"}


def write_home(home: Path, legacy: bool) -> None:
    """Makes a folder that serves as RocketMQ's home, with warnings logged to stderr."""
    conf = home / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    package = "ch.qos.logback.core" if legacy else "org.apache.rocketmq.logging.ch.qos.logback.core"
    warnings = (
        f'<configuration><appender name="stderr" class="{package}.ConsoleAppender">'
        "<target>System.err</target><encoder><pattern>%d %p %t %m%n</pattern></encoder></appender>"
        '<root level="WARN"><appender-ref ref="stderr"/></root></configuration>'
    )
    for kind in ("namesrv", "broker", "proxy"):
        (conf / f"logback_{kind}.xml").write_text(warnings)
    (conf / "logback_tools.xml").write_text('<configuration><root level="OFF"/></configuration>')


def write(cluster: Cluster, server: Server) -> Path:
    """Writes the file that the server's `-c` names."""
    settings: dict[str, object] = {"listenPort": server.port, "bindAddress": LOOPBACK}
    if server.role != "namesrv":
        settings |= _broker(cluster, server)
    if cluster.controller:
        settings |= _controller_mode(cluster, server)
    settings |= server.settings
    path = cluster.folder / server.name / "server.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def write_proxy(cluster: Cluster, server: Server) -> Path:
    """Writes the file that the proxy's `-pc` names. How it treats clients is left as it comes."""
    settings: dict[str, object] = {
        "proxyMode": "cluster",
        "rocketMQClusterName": CLUSTER_NAME,
        "namesrvAddr": cluster.name_server_address,
        "remotingListenPort": server.port,
        "grpcServerPort": server.port + 1,
        "localServeAddr": LOOPBACK,
        "remotingAccessAddr": LOOPBACK,
        "enablePrintJstack": False,
    }
    path = cluster.folder / server.name / "proxy.json"
    path.write_text(json.dumps(settings | security.proxy_settings(cluster) | server.settings))
    return path


def _controller_mode(cluster: Cluster, server: Server) -> dict[str, object]:
    """The controller runs in the name server, on the next port. The first replica up is master."""
    address = f"{LOOPBACK}:{cluster.server('namesrv').port + 1}"
    if server.role == "namesrv":
        return {
            "enableControllerInNamesrv": "true",
            "controllerDLegerGroup": "g",
            "controllerDLegerSelfId": "n0",
            "controllerDLegerPeers": f"n0-{address}",
            "controllerStorePath": cluster.folder / server.name / "controller",
            "mappedFileSize": 16 << 20,
        }
    return {
        "enableControllerMode": "true",
        "controllerAddr": address,
        "brokerId": -1,
        "brokerRole": "SLAVE",
        "allAckInSyncStateSet": "true",
    }


def _broker(cluster: Cluster, server: Server) -> dict[str, object]:
    store = cluster.folder / server.name / "store"
    settings: dict[str, object] = {
        "brokerClusterName": CLUSTER_NAME,
        "brokerName": server.broker_name,
        "brokerIP1": LOOPBACK,
        "brokerIP2": LOOPBACK,
        "namesrvAddr": cluster.name_server_address,
        "haListenPort": server.port + 1,
        "storePathRootDir": store,
        "storePathCommitLog": store / "commitlog",
    }
    if server.role == "slave":
        settings |= {"brokerId": 1, "brokerRole": "SLAVE"}
    if cluster.with_role("slave"):
        settings["slaveReadEnable"] = "true"
    settings |= BENCH_STORE if cluster.bench else SMALL_STORE
    return settings | FEATURES | TOLERANCE | QUIET_WHEN_IDLE | security.acl_settings(cluster)
