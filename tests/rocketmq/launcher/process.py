"""Processes that outlive the command that started them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import Failure

PATIENCE_SECONDS = 240


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.05)


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


@dataclass(frozen=True)
class Process:
    """The start time tells the process from a later one with the same id."""

    pid: int
    started: str

    @staticmethod
    def find(pid: int) -> "Process":
        status = _status(pid)
        if not status:
            raise Failure(f"no process {pid}")
        return Process(pid, status[19])

    @staticmethod
    def spawn(command: Sequence[str], log: Path) -> "Process":
        with open(log, "ab") as output:
            child = subprocess.Popen(
                command,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Not a session: the scheduler would favour each one over all of its clients.
                process_group=0,
            )
        return Process.find(child.pid)

    def alive(self) -> bool:
        status = _status(self.pid)
        if not status or status[19] != self.started:
            return False
        # A zombie's other threads may still hold its ports and files.
        return status[0] != "Z" or int(status[17]) > 1

    def send(self, number: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self) -> None:
        wait_until(f"process {self.pid} to end", lambda: not self.alive())
