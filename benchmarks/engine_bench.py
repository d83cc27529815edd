"""The engine beside the peers. All take short turns, so that noise falls on all alike."""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache

import workspace
from markdown_table import print_table

BATCHES = (1, 32, 1024)
VARIANTS = ("sage-1x-fp32", "sage-8x-fp16")

_ROUNDS = 5
_OPENMP_SPIN_SECONDS = 0.25  # a peer's idle threads keep a core busy for this long


@cache
def measure(shape: str) -> dict[int, dict[str, float]]:
    """Median milliseconds, by batch size and configuration."""
    seconds = {batch: defaultdict(list) for batch in BATCHES}
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(_start(name, shape)) for name in ("pyg", "dgl", "hoplane")
        }
        choices = {
            name: json.loads(process.stdout.readline()) for name, process in contenders.items()
        }
        for batch in BATCHES * _ROUNDS:
            for name, process in contenders.items():
                time.sleep(_OPENMP_SPIN_SECONDS)
                for choice in choices[name]:
                    print(json.dumps([choice, batch]), file=process.stdin, flush=True)
                    seconds[batch][f"{name} {choice}"] += json.loads(process.stdout.readline())
    return {
        batch: {name: 1e3 * statistics.median(times) for name, times in by_name.items()}
        for batch, by_name in seconds.items()
    }


def _start(name: str, shape: str) -> subprocess.Popen[str]:
    if name == "hoplane":
        return workspace.start(name, "hoplane_turns.py", workspace.bundle(shape))
    return workspace.start(name, f"{name}_peer.py", workspace.graph(shape))


def run(shapes: list[str]) -> None:
    rows, ratios = [], defaultdict(list)
    for shape in shapes:
        for batch, ms in measure(shape).items():
            peers = {name: time for name, time in ms.items() if not name.startswith("hoplane")}
            own_layers = min(time for name, time in peers.items() if "own layers" in name)
            best = min(peers, key=peers.get)
            row = [shape, batch, f"{own_layers:.3g}", f"{peers[best]:.3g} ({best.split(',')[0]})"]
            for variant in VARIANTS:
                ours = ms[f"hoplane {variant}"]
                ratios[variant, "the fastest peer"].append(peers[best] / ours)
                ratios[variant, "the peers' own layers"].append(own_layers / ours)
                row.append(f"{ours:.3g} ({peers[best] / ours:.1f}x)")
            rows.append(row)
    print_table(["Shape", "Batch", "Peers' own layers, ms", "Fastest peer, ms", *VARIANTS], rows)
    for (variant, peer), values in ratios.items():
        print(
            f"{variant} against {peer}: {statistics.geometric_mean(values):.1f}x (geometric mean)"
        )
