"""Records which classes a cluster loads, and archives them so that later JVMs start sooner."""

import subprocess
import tempfile
from pathlib import Path

from . import Failure, admin, cache, jvm, servers
from .state import Cluster


def build_archive(version: str) -> None:
    def build(folder: Path) -> None:
        names = folder / "classes.txt"
        with tempfile.TemporaryDirectory() as scratch:
            names.write_text("\n".join(_loaded_classes(version, Path(scratch))) + "\n")
        archive = f"-XX:SharedArchiveFile={folder / cache.ARCHIVE_FILE}"
        flags = ["-Xshare:dump", f"-XX:SharedClassListFile={names}", archive]
        cache.run_tool(["java", *flags, "-cp", cache.classpath(version)])

    cache.build_once(cache.archive_folder(version), build)


def _loaded_classes(version: str, scratch: Path) -> list[str]:
    record = f"-XX:DumpLoadedClassList={scratch}/%p.classes"
    cluster = Cluster(scratch / "cluster", version, servers.plan(), jvm_flags=[record])
    cluster.folder.mkdir()
    servers.warn_if_exposed(cluster)
    try:
        servers.create(cluster)
        admin.create_topic(cluster, "warm-up", 1, [], None)
        for driver, extra in (("Producer", []), ("Consumer", ["--group", "warm-up"])):
            java, *rest = jvm.driver_command(cluster, driver)
            command = [java, record, *rest, "--topic", "warm-up", "--count", "1", *extra]
            try:
                subprocess.run(command, stdout=subprocess.DEVNULL, timeout=240, check=True)
            except subprocess.SubprocessError:
                raise Failure(f"the Java {driver.lower()} failed on a new cluster") from None
    finally:
        servers.destroy(cluster)
    # A killed JVM leaves its last line unfinished.
    lines = (
        line for path in scratch.glob("*.classes") for line in path.read_text().split("\n")[:-1]
    )
    # Later JDKs number the classes, and the numbers of several JVMs would clash.
    names = (line.partition(" id: ")[0] for line in lines if " source: " not in line)
    return list(dict.fromkeys(names))
