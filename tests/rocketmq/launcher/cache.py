"""Jars and compiled drivers, built once and kept outside the tree."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from . import LOOPBACK, Failure

DRIVERS = Path(__file__).resolve().parent.parent / "java"
ARCHIVE_FILE = "classes.jsa"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "ringpull" / "rocketmq"


def run_tool(command: Sequence[str | Path], cwd: Path | None = None) -> None:
    """Runs a tool, showing its output only if it fails."""
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise Failure(f"{command[0]} is not installed") from None
    if done.returncode != 0:
        raise Failure(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Fills `folder` unless it exists. Other processes see all of it or nothing."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w", encoding="utf-8") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    return folder


def classpath(version: str) -> str:
    """Apache's broker, name server, tools and client, with their dependencies."""
    return _resolve(version, "lib", ("broker", "namesrv", "tools"))


def proxy_classpath(version: str) -> str:
    """Apache's proxy, which brings its own versions of some libraries."""
    return _resolve(version, "proxy-lib", ("proxy",))


def _resolve(version: str, folder_name: str, artifacts: Sequence[str]) -> str:
    def resolve(folder: Path) -> None:
        print(f"resolving RocketMQ {version} ({', '.join(artifacts)}) with Maven", file=sys.stderr)
        dependencies = "".join(
            "<dependency><groupId>org.apache.rocketmq</groupId>"
            f"<artifactId>rocketmq-{name}</artifactId><version>{version}</version></dependency>"
            for name in artifacts
        )
        with tempfile.TemporaryDirectory() as project:
            pom = Path(project, "pom.xml")
            pom.write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>ringpull</groupId>"
                "<artifactId>jars</artifactId><version>1</version>"
                f"<dependencies>{dependencies}</dependencies></project>"
            )
            output = f"-DoutputDirectory={folder}"
            run_tool(["mvn", "-B", "-q", "-f", pom, COPY_DEPENDENCIES, output])

    jars = build_once(root() / version / folder_name, resolve)
    return os.pathsep.join(sorted(map(str, jars.glob("*.jar"))))


def archive_folder(version: str) -> Path:
    """Where the class archive goes. It fits only the JVM that made it."""
    java = shutil.which("java")
    if java is None:
        raise Failure("java is not installed")
    return root() / version / f"archive-{Path(java).stat().st_mtime_ns}"


def driver(version: str, name: str) -> Path:
    """The folder of classes for one driver, compiled against one version."""
    source = DRIVERS / f"{name}.java"
    if not source.is_file():
        raise Failure(f"no driver {source}")
    digest = hashlib.sha256()
    for path in sorted(DRIVERS.glob("*.java")):
        digest.update(path.read_bytes())

    def compile_into(folder: Path) -> None:
        quick = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none"]
        paths = ["-cp", classpath(version), "-sourcepath", str(DRIVERS), "-d", str(folder)]
        run_tool(["javac", *quick, "-encoding", "UTF-8", *paths, source])

    folder = root() / version / "drivers" / f"{name}-{digest.hexdigest()[:16]}"
    return build_once(folder, compile_into)


def hosts_file() -> Path:
    """A JVM's only source of names, so that it never waits for DNS or finds an outside host."""
    host = socket.gethostname()

    def write(folder: Path) -> None:
        (folder / "hosts").write_text(f"{LOOPBACK} localhost {host}\n")

    return build_once(root() / "hosts" / host, write) / "hosts"
