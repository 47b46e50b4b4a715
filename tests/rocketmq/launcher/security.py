"""Certificates and ACL settings. Every secret here is public: they guard throw-away stores."""

import json
import ssl
from pathlib import Path

from . import LOOPBACK
from .cache import run_tool
from .state import Cluster

ADMIN_KEY = "admin-key"
ADMIN_SECRET = "admin-secret"
INNER_CREDENTIALS = json.dumps({"accessKey": ADMIN_KEY, "secretKey": ADMIN_SECRET})


def _tls_folder(cluster: Cluster) -> Path:
    return cluster.folder / "tls"


def write_certificates(cluster: Cluster) -> None:
    """Writes ca, server and client, each as NAME.pem and NAME.key."""
    folder = _tls_folder(cluster)
    folder.mkdir()

    def issue(name: str, extensions: list[str], signer: list[str]) -> None:
        command = ["openssl", "req", "-config", "/dev/null", "-x509", "-days", "30", "-nodes"]
        command += ["-newkey", "rsa:2048", "-subj", f"/CN=ringpull test {name}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *signer]
        run_tool(command + [part for text in extensions for part in ("-addext", text)], folder)

    issue("ca", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"], [])
    # Servers are each other's clients, so a leaf serves for both.
    leaf = [f"subjectAltName=IP:{LOOPBACK},DNS:localhost", "extendedKeyUsage=serverAuth,clientAuth"]
    for name in ("server", "client"):
        issue(name, leaf, ["-CA", "ca.pem", "-CAkey", "ca.key"])


def client_context(cluster: Cluster) -> ssl.SSLContext:
    folder = _tls_folder(cluster)
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "client.pem", folder / "client.key")
    return context


def tls_properties(cluster: Cluster) -> dict[str, object]:
    """System properties for every JVM of the cluster, server or client."""
    if cluster.tls is None:
        # Otherwise each server spends part of its start making itself a certificate.
        return {"tls.server.mode": "disabled"}
    folder = _tls_folder(cluster)
    properties: dict[str, object] = {
        "tls.test.mode.enable": "false",
        "tls.server.mode": "permissive" if cluster.tls == "permissive" else "enforcing",
        "tls.server.certPath": folder / "server.pem",
        "tls.server.keyPath": folder / "server.key",
    }
    if cluster.tls != "permissive":
        properties |= {
            "tls.enable": "true",
            "tls.client.authServer": "true",
            "tls.client.trustCertPath": folder / "ca.pem",
            "tls.client.certPath": folder / "client.pem",
            "tls.client.keyPath": folder / "client.key",
        }
    if cluster.tls == "mutual":
        properties |= {
            "tls.server.need.client.auth": "require",
            "tls.server.authClient": "true",
            "tls.server.trustCertPath": folder / "ca.pem",
        }
    return properties


def write_acl_files(conf: Path) -> None:
    """Writes ACL 1.0's accounts, and the credentials that mqadmin signs with."""
    admin = {"accessKey": ADMIN_KEY, "secretKey": ADMIN_SECRET}
    # JSON is valid YAML.
    (conf / "tools.yml").write_text(json.dumps(admin))
    (conf / "plain_acl.yml").write_text(json.dumps({"accounts": [admin | {"admin": True}]}))


def acl_settings(cluster: Cluster) -> dict[str, object]:
    if not cluster.acl:
        return {}
    if cluster.legacy:
        return {"aclEnable": "true"}
    auth = "org.apache.rocketmq.auth"
    return {
        "authenticationEnabled": "true",
        "authorizationEnabled": "true",
        "authenticationMetadataProvider": (
            f"{auth}.authentication.provider.LocalAuthenticationMetadataProvider"
        ),
        "authorizationMetadataProvider": (
            f"{auth}.authorization.provider.LocalAuthorizationMetadataProvider"
        ),
        "initAuthenticationUser": json.dumps({"username": ADMIN_KEY, "password": ADMIN_SECRET}),
        "innerClientAuthenticationCredentials": INNER_CREDENTIALS,
    }


def proxy_settings(cluster: Cluster) -> dict[str, object]:
    """A proxy checks clients against the brokers' accounts, and calls brokers as the admin."""
    settings: dict[str, object] = {}
    if cluster.tls:
        settings |= {
            "tlsTestModeEnable": False,
            "tlsCertPath": str(_tls_folder(cluster) / "server.pem"),
            "tlsKeyPath": str(_tls_folder(cluster) / "server.key"),
        }
    if cluster.acl:
        auth = "org.apache.rocketmq.proxy.auth"
        settings |= {
            "authenticationEnabled": True,
            "authorizationEnabled": True,
            "authenticationMetadataProvider": f"{auth}.ProxyAuthenticationMetadataProvider",
            "authorizationMetadataProvider": f"{auth}.ProxyAuthorizationMetadataProvider",
            "enableAclRpcHookForClusterMode": True,
            "innerClientAuthenticationCredentials": INNER_CREDENTIALS,
        }
    return settings
