"""Synthetic graphs of the sizes in the feature-pruning paper's Table I, with power-law degrees."""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    nodes: int
    edges: int
    """Directed edges: each link counts once in each direction."""
    features: int
    classes: int
    exponent: float = 2.5
    """Of the degrees' power law. Near 2, a few hubs hold most edges."""


SHAPES = {
    "flickr": Shape(89_250, 899_756, 500, 7),
    "arxiv": Shape(169_343, 2 * 1_166_243, 128, 40),
    "reddit": Shape(232_965, 2 * 11_606_919, 602, 41),
    "yelp": Shape(716_847, 2 * 6_977_410, 300, 100),
    "products": Shape(2_449_029, 2 * 61_859_140, 100, 47),
    "hubs": Shape(60_001, 2_000_000, 333, 13, exponent=2.05),
}
LABELLED_A_PART = 2_048


def generate(shape: Shape, path: Path) -> None:
    """Write a Chung-Lu graph with dense random features. Only its speed means anything."""
    rng = np.random.default_rng(0)
    weights = rng.permutation(np.arange(10, shape.nodes + 10) ** (-1 / (shape.exponent - 1)))
    ends = np.repeat(np.arange(shape.nodes), rng.multinomial(shape.edges, weights / weights.sum()))
    rng.shuffle(ends)
    low, high = np.sort(ends.reshape(2, -1), axis=0)
    links = np.sort((low * shape.nodes + high)[low != high])
    links = links[np.diff(links, prepend=-1) > 0]
    pairs = np.stack(np.divmod(links, shape.nodes)).astype(np.int32)
    part = rng.permutation(shape.nodes) // LABELLED_A_PART
    np.savez(
        path,
        x=rng.standard_normal((shape.nodes, shape.features), dtype=np.float32),
        edge_index=np.concatenate([pairs, pairs[::-1]], axis=1),
        y=rng.integers(shape.classes, size=shape.nodes),
        train_mask=part == 0,
        val_mask=part == 1,
        test_mask=part == 2,
    )
