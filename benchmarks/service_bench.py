"""One server under overload, a spike, rollouts and killed workers."""

import json
import os
import re
import shutil
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import workspace
from hoplane_client import Client, ConnectionFailed
from markdown_table import print_table
from open_loop import Reply, Sender, poisson
from processes import start_hoplane, wait_for
from shapes import SHAPES

_DEADLINE_MS = 500
_OVERLOAD_SECONDS = 60
_FAULTS = 20
_ASKERS = 4


def private_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024 / 1e6


def overload(shape: str) -> None:
    rows, nodes = [], SHAPES[shape].nodes
    with start_hoplane(f"bench={workspace.bundle(shape)}", "--no-reuse") as server:
        for variant in ("sage-1x-fp32", "sage-8x-fp16"):
            free = Sender(server.port, nodes, {"X-Variant": variant})
            peak = max(free.closed_loop(connections, 4) for connections in (2, 8, 16))
            timed = Sender(
                server.port, nodes, {"X-Variant": variant, "X-Deadline-Ms": _DEADLINE_MS}
            )
            with ThreadPoolExecutor(1) as pool:
                sending, memory = pool.submit(timed.at, poisson(3 * peak, _OVERLOAD_SECONDS)), []
                while not sending.done():
                    time.sleep(1)
                    memory.append(private_megabytes(server.child.pid))
            replies = sending.result()
            answers = [reply.ms for reply in replies if reply.status == 200]
            refusals = [reply.ms for reply in replies if reply.status == 503]
            rows.append([
                variant, f"{peak:.0f}", f"{len(answers) / _OVERLOAD_SECONDS / peak:.0%}",
                f"{np.mean(np.array(answers) <= _DEADLINE_MS):.2%}",
                f"{statistics.median(refusals):.1f}",
                _statuses(replies), f"{memory[5]:.0f} to {memory[-1]:.0f}",
            ])  # fmt: skip
    header = ["Variant", "Peak, requests/s", "Answered, of peak", "Inside the deadline"]
    print_table([*header, "A 503 takes, ms", "Statuses", "Private memory, MB"], rows)


def spike(bundle: Path) -> None:
    """Calm, then twice what the reference can take, then calm again."""
    rows = []
    with start_hoplane(f"bench={bundle}", "--no-reuse") as server:
        report = Client(server.url).report("bench")
        pinned = {"X-Variant": report.reference}
        peak = Sender(server.port, report.nodes, pinned).closed_loop(8, 3)
        times = np.concatenate(
            [poisson(peak / 5, 4), poisson(2 * peak, 6, 4), poisson(peak / 5, 4, 10)]
        )
        for name, headers in (
            ("The reference, pinned", pinned),
            ("`X-Prefer: accuracy`", {"X-Prefer": "accuracy", "X-Accuracy-Tolerance": "fast"}),
        ):
            replies = Sender(
                server.port, report.nodes, headers | {"X-Deadline-Ms": _DEADLINE_MS}
            ).at(times)
            for phase, in_spike in (("Calm", False), ("Spike", True)):
                chosen = [reply for reply in replies if (4 <= reply.sent < 10) == in_spike]
                answers = [
                    json.loads(r.body) for r in chosen if r.status == 200 and r.ms <= _DEADLINE_MS
                ]
                share = np.mean([answer["variant"] == report.reference for answer in answers])
                worst = max(answer["max_loss"] for answer in answers)
                rows.append(
                    [name, phase, f"{len(answers) / len(chosen):.1%}", f"{share:.0%}", worst]
                )
    print(f"The reference, {report.reference}, takes {peak:.0f} requests a second.\n")
    print_table(["Asking for", "Load", "In time", "By the reference", "Largest max_loss"], rows)


def faults(shape: str) -> None:
    first = workspace.bundle(shape)
    second = shutil.copytree(first, first.with_name(f"{shape}-copy"), copy_function=os.link)
    outcomes, done = Counter(), threading.Event()

    def keep_asking(url: str, seed: int) -> None:
        rng = np.random.default_rng(seed)
        with Client(url, model="bench", retries=0) as client:
            while not done.is_set():
                try:
                    client.predict(
                        rng.integers(SHAPES[shape].nodes, size=32), variant="sage-8x-fp16"
                    )
                    outcomes["answered"] += 1
                except ConnectionFailed:
                    outcomes["lost"] += 1

    rows = []
    with (
        start_hoplane(f"bench={first}", "--no-reuse", "--workers", 2) as server,
        ThreadPoolExecutor() as pool,
    ):
        askers = [pool.submit(keep_asking, server.url, seed) for seed in range(_ASKERS)]
        try:
            admin = Client(server.url, model="bench")
            wait_for(lambda: len(server.ready_workers()) == 2)

            def roll(turn: int) -> None:
                admin.roll_out([second, first][turn % 2])

            def kill(turn: int) -> None:
                os.kill(server.ready_workers()[-2], signal.SIGKILL)
                wait_for(lambda: len(server.ready_workers()) == turn + 3)

            for name, fault in (("Rollouts", roll), ("Killed workers", kill)):
                before, start = outcomes.copy(), time.monotonic()
                for turn in range(_FAULTS):
                    fault(turn)
                seen, seconds = outcomes - before, (time.monotonic() - start) / _FAULTS
                memory = max(map(private_megabytes, server.ready_workers()[-2:]))
                rows.append(
                    [name, f"{seconds:.1f}", f"{seen['answered']:,}", seen["lost"], f"{memory:.0f}"]
                )
        finally:
            done.set()
            shutil.rmtree(second)
        for asker in askers:
            asker.result()
    print_table(
        [f"{_FAULTS} of", "Seconds each", "Answered", "Lost", "A worker's private MB"], rows
    )


def _statuses(replies: list[Reply]) -> str:
    counts = Counter(reply.status for reply in replies)
    return ", ".join(f"{count:,} x {status}" for status, count in sorted(counts.items()))
