"""A generated graph on which pruning costs accuracy, for the demo."""

import numpy as np

from hoplane_variants.data.dataset import Dataset, from_arrays

_CLASSES = 8
_LINKS_A_NODE = 6
_SAME_CLASS_SHARE = 0.62


def synthetic_graph(nodes: int = 20_000, columns: int = 256, seed: int = 0) -> Dataset:
    """Communities with noisy features. Every column tells a little, some more than others."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % _CLASSES
    strength = rng.permutation(0.8 / np.sqrt(np.arange(columns) + 16))
    centres = rng.standard_normal((_CLASSES, columns))
    centres = (centres - centres.mean(axis=0)) / centres.std(axis=0) * strength
    x = centres[y] + rng.standard_normal((nodes, columns))

    sources = np.repeat(np.arange(nodes), _LINKS_A_NODE)
    strangers = rng.integers(nodes, size=len(sources))
    peers = rng.integers(nodes // _CLASSES, size=len(sources)) * _CLASSES + y[sources]
    targets = np.where(rng.random(len(sources)) < _SAME_CLASS_SHARE, peers, strangers)
    links = np.unique(np.sort([sources, targets], axis=0)[:, sources != targets], axis=1)
    edge_index = np.concatenate([links, links[::-1]], axis=1)
    return from_arrays({"x": x.astype(np.float32), "edge_index": edge_index, "y": y})
