"""Servers on loopback that a benchmark can kill and start again."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

_START_SECONDS = 300


class Process:
    """`command` is given a free port as its last argument."""

    def __init__(self, *command: object, environment: dict[str, str] | None = None) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._command, self._environment = [*map(str, command), str(self.port)], environment
        self._folder = Path(mkdtemp(prefix="hoplane-bench-"))
        self.start()

    def start(self) -> None:
        """Return once it listens, and note how long that took."""
        start, log = time.monotonic(), self._folder / "log"
        environment = {"HOPLANE_STATE_DIR": str(self._folder), **(self._environment or os.environ)}
        with log.open("w") as output:
            self.child = subprocess.Popen(
                self._command, env=environment, stdout=output, stderr=output
            )
        wait_for(self._listens)
        self.start_seconds = time.monotonic() - start

    def ready_workers(self) -> list[int]:
        """The pids of all that ever started, the oldest first."""
        lines = (self._folder / "log").read_text().split("\n")[:-1]
        return [json.loads(line)["pid"] for line in lines if "startup complete" in line]

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.terminate()
        self.child.wait()
        shutil.rmtree(self._folder)

    def _listens(self) -> bool:
        if self.child.poll() is not None:
            raise ChildProcessError(f"{self._command} did not start")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def start_hoplane(*arguments: object) -> Process:
    return Process(sys.executable, "-m", "hoplane_cli", "serve", *arguments, "--port")


def start_redis(folder: Path) -> Process:
    durable = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")
    return Process("redis-server", "--bind", "127.0.0.1", "--dir", folder, *durable, "--port")


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("a process did not start or recover")
        time.sleep(0.01)
