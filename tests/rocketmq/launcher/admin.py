"""Topics, groups and accounts, made by raw request."""

import json
import time

from . import Failure, remoting
from .process import wait_until
from .remoting import Code
from .state import Cluster, Server

REPAIR_SECONDS = 3


def _writable_brokers(cluster: Cluster) -> list[Server]:
    # A 4.9 slave refuses changes and copies them soon; a 5.x slave copies only after a minute.
    return cluster.running("master") if cluster.legacy else cluster.running("master", "slave")


def register(cluster: Cluster, broker: Server) -> None:
    """Makes a broker register all of its topics now, under a new data version.

    A name server ignores a change whose version it has seen, which happens when two topics change
    at once. The periodic registration has that version too, so it never repairs the route.
    """
    # Setting the permission does it, even to the value that it has.
    setting = f"brokerPermission={broker.settings.get('brokerPermission', 6)}"
    remoting.require(cluster, broker, Code.UPDATE_BROKER_CONFIG, body=setting.encode())


def create_topic(
    cluster: Cluster, topic: str, queues: int, only: list[str], attributes: str | None
) -> None:
    """Creates or resizes a topic, and waits until every name server routes it."""
    names = {cluster.server(name).broker_name for name in only}
    brokers = [b for b in _writable_brokers(cluster) if not only or b.broker_name in names]
    if not brokers:
        raise Failure(f"no running broker can take topic {topic}")
    fields: dict[str, object] = {
        "topic": topic,
        "defaultTopic": "TBW102",
        "readQueueNums": queues,
        "writeQueueNums": queues,
        "perm": 6,
        "topicFilterType": "SINGLE_TAG",
        "order": "false",
    }
    if attributes:
        fields["attributes"] = attributes
    for broker in brokers:
        remoting.require(cluster, broker, Code.CREATE_TOPIC, fields)
    wanted = {(broker.broker_name, queues) for broker in brokers if broker.role == "master"}

    def routes(name_server: Server) -> bool:
        reply = remoting.request(cluster, name_server, Code.ROUTE, {"topic": topic})
        routed = json.loads(reply.body)["queueDatas"] if reply.code == 0 else []
        return wanted <= {(entry["brokerName"], entry["readQueueNums"]) for entry in routed}

    repair_at = time.monotonic() + REPAIR_SECONDS

    def is_routed() -> bool:
        nonlocal repair_at
        if time.monotonic() > repair_at:
            for broker in brokers:
                register(cluster, broker)
            repair_at = time.monotonic() + REPAIR_SECONDS
        return all(map(routes, cluster.running("namesrv")))

    wait_until(f"a route to {topic}", is_routed)


def create_group(cluster: Cluster, group: str, config: dict[str, object]) -> None:
    body = json.dumps({"groupName": group} | config).encode()
    for broker in _writable_brokers(cluster):
        remoting.require(cluster, broker, Code.CREATE_GROUP, body=body)


def create_account(
    cluster: Cluster, key: str, secret: str, topics: list[str], groups: list[str], may_get: bool
) -> None:
    """An account that may consume the topics in the groups, and do nothing else."""
    if not cluster.acl:
        raise Failure("accounts need a cluster that was started with --acl")
    for broker in cluster.running("master", "slave"):
        if cluster.legacy:
            _create_plain_account(cluster, broker, key, secret, topics, groups)
        else:
            resources = [f"Topic:{name}" for name in topics] + [f"Group:{name}" for name in groups]
            actions = ["Sub", "Get"] if may_get else ["Sub"]
            _create_user(cluster, broker, key, secret, dict.fromkeys(resources, actions))


def _create_plain_account(
    cluster: Cluster, broker: Server, key: str, secret: str, topics: list[str], groups: list[str]
) -> None:
    fields = {
        "accessKey": key,
        "secretKey": secret,
        "admin": "false",
        "defaultTopicPerm": "DENY",
        "defaultGroupPerm": "DENY",
        "topicPerms": ",".join(f"{name}=SUB" for name in topics),
        "groupPerms": ",".join(f"{name}=SUB" for name in groups),
    }
    given = {name: value for name, value in fields.items() if value}
    remoting.require(cluster, broker, Code.UPDATE_PLAIN_ACCOUNT, given)


def _create_user(
    cluster: Cluster, broker: Server, key: str, secret: str, rights: dict[str, list[str]]
) -> None:
    user = json.dumps({"username": key, "password": secret, "userType": "Normal"}).encode()
    if remoting.request(cluster, broker, Code.CREATE_USER, {"username": key}, user).code != 0:
        remoting.require(cluster, broker, Code.UPDATE_USER, {"username": key}, user)
    entries = [
        {"resource": resource, "actions": actions, "decision": "Allow"}
        for resource, actions in rights.items()
    ]
    if entries:
        subject = {"subject": f"User:{key}"}
        acl = json.dumps(subject | {"policies": [{"entries": entries}]}).encode()
        remoting.require(cluster, broker, Code.CREATE_ACL, subject, acl)
