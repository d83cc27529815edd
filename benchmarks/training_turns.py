"""Times training epochs, in Hoplane's environment or in PyG's.

    python training_turns.py hoplane|pyg GRAPH.npz

Both train the default GraphSAGE with Adam and dropout, on the same nodes in batches of 1,024.
Each line of input runs one epoch, and is answered with its seconds.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

TRAINING_SHARE = 0.66  # as in Reddit's own split


def hoplane(path: str, train: np.ndarray) -> Callable[[], None]:
    from dataclasses import replace

    from hoplane_engine.cpu.backend import CpuBackend
    from hoplane_variants import architectures, training
    from hoplane_variants.data.sources import load
    from hoplane_variants.minibatch import Inputs
    from hoplane_variants.preparation import prepare
    from hoplane_variants.settings import Settings
    from hoplane_variants.trainer import make_course

    data = prepare(load(path, Path()), Settings(), None)
    course = replace(make_course(data, Settings()), train=train.astype(np.int32))
    inputs = Inputs(CpuBackend(), data.x, data.x.shape[1], data.edges.adjacency)
    network = architectures.create(Settings(), inputs.width, len(data.task.classes))
    return training.Trainee(network, inputs, course).run_epoch


def pyg(path: str, train: np.ndarray) -> Callable[[], None]:
    from pyg_peer import PygPeer

    peer, y = PygPeer(path, "sage"), torch.from_numpy(np.load(path)["y"])
    optimiser = torch.optim.Adam(peer.convs.parameters(), 0.005, weight_decay=5e-4, fused=True)

    def epoch() -> None:
        for seeds in torch.from_numpy(np.random.default_rng().permutation(train)).split(1024):
            optimiser.zero_grad()
            logits = peer.own_layers(peer.sample(seeds), dropout=0.5)
            torch.nn.functional.cross_entropy(logits, y[seeds]).backward()
            optimiser.step()

    return epoch


if __name__ == "__main__":
    nodes = len(np.load(sys.argv[2])["y"])
    chosen = np.random.default_rng(0).permutation(nodes)[: int(TRAINING_SHARE * nodes)]
    run_epoch = {"hoplane": hoplane, "pyg": pyg}[sys.argv[1]](sys.argv[2], chosen)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        run_epoch()
        print(time.perf_counter() - start, flush=True)
