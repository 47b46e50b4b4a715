"""Just enough of the remoting protocol to set a cluster up without starting a JVM."""

import base64
import hmac
import json
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from . import LOOPBACK, Failure, security
from .state import Cluster, Server


class Code(IntEnum):
    CREATE_TOPIC = 17
    UPDATE_BROKER_CONFIG = 25
    UPDATE_PLAIN_ACCOUNT = 50
    ROUTE = 105
    CLUSTER_INFO = 106
    CREATE_GROUP = 200
    CREATE_USER = 3001
    UPDATE_USER = 3002
    CREATE_ACL = 3006


@dataclass
class Reply:
    code: int
    remark: str
    body: bytes


def request(
    cluster: Cluster,
    server: Server,
    code: Code,
    fields: Mapping[str, object] | None = None,
    body: bytes = b"",
) -> Reply:
    """One request on a connection of its own, as the administrator."""
    texts = {key: str(value) for key, value in (fields or {}).items()}
    if cluster.acl:
        texts["AccessKey"] = security.ADMIN_KEY
        signed = "".join(texts[key] for key in sorted(texts)).encode() + body
        signature = hmac.digest(security.ADMIN_SECRET.encode(), signed, "sha1")
        texts["Signature"] = base64.b64encode(signature).decode()
    header = json.dumps(
        {"code": code, "language": "OTHER", "version": 475, "opaque": 1, "extFields": texts}
    ).encode()
    with _connect(cluster, server) as stream, stream.makefile("rb") as reader:
        lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
        stream.sendall(lengths + header + body)
        length = int.from_bytes(reader.read(4), "big")
        frame = reader.read(length)
    if length == 0 or len(frame) < length:
        raise ConnectionError(f"{server.name} closed the connection")
    return _decode(frame)


def require(
    cluster: Cluster,
    server: Server,
    code: Code,
    fields: Mapping[str, object] | None = None,
    body: bytes = b"",
) -> None:
    reply = request(cluster, server, code, fields, body)
    if reply.code != 0:
        raise Failure(f"{server.name} refused {code.name} with code {reply.code}: {reply.remark}")


def _connect(cluster: Cluster, server: Server) -> socket.socket:
    stream = socket.create_connection((LOOPBACK, server.port), timeout=60)
    if cluster.tls in ("enforcing", "mutual"):
        return security.client_context(cluster).wrap_socket(stream, server_hostname=LOOPBACK)
    return stream


def _decode(frame: bytes) -> Reply:
    end = 4 + int.from_bytes(frame[1:4], "big")
    header, body = frame[4:end], frame[end:]
    if frame[0] == 0:
        parsed = json.loads(header)
        return Reply(parsed["code"], parsed.get("remark", ""), body)
    code, remark_length = struct.unpack_from(">h11xi", header)
    return Reply(code, header[17 : 17 + remark_length].decode(), body)
