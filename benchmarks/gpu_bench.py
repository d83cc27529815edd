"""The engine on a GPU beside two baselines on the same card. `scripts/gpu` runs this."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

import workspace
from gpu_peers import Peer
from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.cuda.backend import CudaBackend
from hoplane_engine.cuda.card import Card
from hoplane_engine.manifest import Variant
from markdown_table import print_table

SHAPES = ("flickr", "arxiv", "reddit")
BATCHES = (1, 128, 1024)
VARIANTS = ("sage-1x-fp32", "sage-8x-fp16")

_ROUNDS, _TURN_SECONDS, _WARMING_CALLS = 5, 0.05, 3
_WHOLE_TABLES_MB = 1 << 20
_COPIED_BYTES = 1 << 28


def copy_rate(card: Card) -> float:
    """Bytes a millisecond, for one large copy from pinned memory."""
    source, times = card.pinned((_COPIED_BYTES,), torch.uint8), []
    for _ in range(_ROUNDS):
        start, _, stop = card.mark(), source.to(card.device, non_blocking=True), card.mark()
        card.wait()
        times.append(start.elapsed_time(stop))
    return _COPIED_BYTES / min(times)


def take_turns(calls: Mapping[str, Callable], nodes: int, batch: int) -> dict[str, float]:
    """Median milliseconds, from ids on the host to logits on the host."""
    rng, seconds = np.random.default_rng(0), defaultdict(list)
    for name, call in list(calls.items()) * _ROUNDS:
        turn: list[float] = []
        while len(turn) <= _WARMING_CALLS or sum(turn[_WARMING_CALLS:]) < _TURN_SECONDS:
            n_id, start = rng.choice(nodes, batch, replace=False), time.perf_counter()
            call(n_id)
            turn.append(time.perf_counter() - start)
        seconds[name] += turn[_WARMING_CALLS:]
    return {name: 1e3 * statistics.median(times) for name, times in seconds.items()}


def make_peer(card: Card, bundle: Bundle, variant: Variant) -> Peer:
    x = torch.from_numpy(bundle.files.arrays[variant.table][:, : variant.columns].copy())
    return Peer(card, x, bundle.adjacency(variant.adjacency), len(bundle.manifest.task.classes))


def run(card: Card, bundles: Mapping[str, Bundle], batches: Sequence[int] = BATCHES) -> None:
    rate, rows = copy_rate(card), []
    for shape, bundle in bundles.items():
        shipping, resident = (
            Engine(bundle, CudaBackend(card, cache)).warmed() for cache in (0, _WHOLE_TABLES_MB)
        )
        nodes = bundle.manifest.num_nodes
        for variant in (v for v in bundle.manifest.variants if v.name in VARIANTS):
            peer = make_peer(card, bundle, variant)
            calls = {
                "paper": peer.gather_on_host,
                "host-sampled": peer.resident_sampled_on_host,
                "device-sampled": peer.resident_sampled_on_device,
                "shipping": partial(shipping.predict, variant=variant.name),
                "resident": partial(resident.predict, variant=variant.name),
            }
            for batch in batches:
                ms = take_turns(calls, nodes, batch)
                pyg = min(ms["host-sampled"], ms["device-sampled"])
                n_id = np.random.default_rng(0).integers(nodes, size=batch, dtype=np.int32)
                use = min(shipping.inspect(n_id, variant.name) for _ in range(_ROUNDS))
                rows.append([
                    shape, variant.name, batch,
                    *_beside(ms["paper"], ms["shipping"]), *_beside(pyg, ms["resident"]),
                    f"{use.shipped_bytes / use.transfer_ms / rate:.0%}",
                ])  # fmt: skip
    print(f"{shipping.backend.hardware}; one large copy reaches {rate / 1e6:.1f} GB/s")
    times = ["The paper's method, ms", "No cache, ms", "Resident PyG, ms", "Resident, ms"]
    print_table(["Shape", "Variant", "Batch", *times, "Of the bandwidth"], rows)


def _beside(theirs: float, ours: float) -> tuple[str, str]:
    return f"{theirs:.3g}", f"{ours:.3g} ({theirs / ours:.1f}x)"


if __name__ == "__main__":
    run(Card(0), {shape: Bundle.open(workspace.bundle(shape)) for shape in SHAPES})
