"""The engine beside the peers. All take short turns, so that noise falls on all alike."""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import workspace
from markdown_table import print_table

BATCHES = (1, 32, 1024)
VARIANTS = ("sage-1x-fp32", "sage-8x-fp16")

_ROUNDS = 5
_OPENMP_SPIN_SECONDS = 0.25  # a peer's idle threads keep a core busy for this long
_HOPELESS = 2  # times the fastest peer's: such a configuration gets no further turn


@cache
def measure(graph: str, arch: str = "sage", rounds: int = _ROUNDS) -> dict[int, dict[str, float]]:
    """Median milliseconds, by batch size and configuration."""
    seconds = {batch: defaultdict(list) for batch in BATCHES}
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(_start(name, graph, arch))
            for name in ("hoplane", "pyg", "dgl")
        }
        choices = {name: json.loads(p.stdout.readline()) for name, p in contenders.items()}
        for turn in range(rounds):
            for name, process in contenders.items():
                time.sleep(_OPENMP_SPIN_SECONDS)
                for batch in BATCHES:
                    for choice in choices[name]:
                        if turn > 1 and _is_hopeless(f"{name} {choice}", seconds[batch]):
                            continue
                        print(json.dumps([choice, batch]), file=process.stdin, flush=True)
                        seconds[batch][f"{name} {choice}"] += json.loads(process.stdout.readline())
    return {
        batch: {name: 1e3 * statistics.median(times) for name, times in by_name.items()}
        for batch, by_name in seconds.items()
    }


def _is_hopeless(name: str, seconds: dict[str, list[float]]) -> bool:
    peers = [statistics.median(times) for other, times in seconds.items() if "hoplane" not in other]
    return "hoplane" not in name and min(seconds[name]) > _HOPELESS * min(peers)


def _start(name: str, graph: str, arch: str) -> subprocess.Popen[str]:
    if name == "hoplane":
        return workspace.start(name, "hoplane_turns.py", workspace.bundle(graph, arch))
    return workspace.start(name, f"{name}_peer.py", workspace.graph(graph), arch)


def _split(ms: dict[str, float]) -> tuple[dict[str, float], list[float]]:
    """The peers' times by name, and ours for 1x fp32 and 8x fp16."""
    ours = [time for name, time in ms.items() if name.startswith("hoplane")]
    return {name: time for name, time in ms.items() if not name.startswith("hoplane")}, ours


def run(shapes: list[str]) -> None:
    rows, ratios = [], defaultdict(list)
    for shape in shapes:
        for batch, ms in measure(shape).items():
            peers, ours = _split(ms)
            own_layers = min(time for name, time in peers.items() if "own layers" in name)
            best = min(peers, key=peers.get)
            row = [shape, batch, f"{own_layers:.3g}", f"{peers[best]:.3g} ({best.split(',')[0]})"]
            for variant, own in zip(VARIANTS, ours, strict=True):
                ratios[variant, "the fastest peer"].append(peers[best] / own)
                ratios[variant, "the peers' own layers"].append(own_layers / own)
                row.append(f"{own:.3g} ({peers[best] / own:.1f}x)")
            rows.append(row)
    print_table(["Shape", "Batch", "Peers' own layers, ms", "Fastest peer, ms", *VARIANTS], rows)
    means = [
        [
            f"Against {peer}",
            *(f"{statistics.geometric_mean(ratios[v, peer]):.1f}x" for v in VARIANTS),
        ]
        for peer in ("the fastest peer", "the peers' own layers")
    ]
    print_table(["Geometric mean", *VARIANTS], means)


def other_architectures(shapes: list[str]) -> None:
    for arch in ("gin", "gcn", "gat"):
        _compare([(shape, arch) for shape in shapes])


def untuned(data_root: Path) -> None:
    real = [workspace.keep_real_graph(name, data_root) for name in ("Cora", "PubMed", "Computers")]
    _compare([(graph, "sage") for graph in (*real, "hubs", "yelp", "products")])


def _compare(cases: list[tuple[str, str]]) -> None:
    rows, ratios = [], []
    for graph, arch in cases:
        cells = [_split(ms) for ms in measure(graph, arch, rounds=3).values()]
        ratios += (own := [[min(peers.values()) / time for time in ours] for peers, ours in cells])
        same = (
            f"{ours[0]:.3g} ({ratio[0]:.1f}x)" for (_, ours), ratio in zip(cells, own, strict=True)
        )
        rows.append([arch, graph, *same, ", ".join(f"{ratio[1]:.1f}x" for ratio in own)])
    print_table(["Model", "Graph", *(f"1x fp32, ms for {n}" for n in BATCHES), "8x fp16"], rows)
    same_model, pruned = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"Geometric means: {same_model:.1f}x for the same model, {pruned:.1f}x at 8x fp16.\n")
