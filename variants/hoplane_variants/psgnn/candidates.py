"""Edges that the graph may be missing (section 3.2.3)."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Block

NEIGHBOURS = 5
HYPEREDGE_FANOUT = 10
"""A hub's hyperedge takes this sample of its neighbours, or its clique would be quadratic."""

_THRESHOLD = 0.3
_DIMENSIONS = 64
_FITTING_ROWS = 4_096
_EXACT_NODES = 4_096
_PROBED_CELLS = 8
_ROWS_A_CHUNK = 1 << 14


def nearest_neighbours(x: Floats, seed: int) -> Rows:
    """[nodes, NEIGHBOURS + 1], by cosine: usually the node itself first, and -1 for none."""
    import faiss  # a build without PSGNN runs without it

    points, nodes = _directions(x, seed), len(x)
    dimensions = points.shape[1]
    index: Any = faiss.IndexFlatL2(dimensions)
    if nodes > _EXACT_NODES:
        cells = int(math.sqrt(nodes))
        index = faiss.IndexIVFFlat(index, dimensions, cells)
        index.cp.seed, index.cp.max_points_per_centroid = seed % 2**31, 64
        # Equal rows crowd one cell; the limit keeps that from being quadratic.
        index.nprobe, index.max_codes = _PROBED_CELLS, 2 * _PROBED_CELLS * nodes // cells
        index.train(points)
    index.add(points)
    found: Rows = index.search(points, NEIGHBOURS + 1)[1].astype(np.int32)
    found[~points.any(axis=1)] = -1
    return found


def _directions(x: Floats, seed: int) -> Floats:
    """Unit rows, along the main axes alone if there are many."""
    points = torch.from_numpy(x)
    if x.shape[1] > _DIMENSIONS:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            fitting = points[torch.randperm(len(x))[:_FITTING_ROWS]]
            points = points @ torch.svd_lowrank(fitting, min(_DIMENSIONS, len(x)), niter=1)[2]
    return torch.nn.functional.normalize(points).numpy()


def strong_pairs(similar: Rows, topology: Block | None) -> Rows:
    """[2, pairs]: the strong entries of Theta = Dv^-1/2 H De^-1 H' Dv^-1/2.

    Each node's hyperedge holds it, its `similar` nodes and its sources in `topology`. An entry
    is strong beside the geometric mean of its two diagonal entries, in which Dv cancels. Theta
    itself shrinks as hyperedges grow, so that no fixed threshold on it fits two graphs.
    """
    everyone = np.arange(len(similar), dtype=np.int32)
    members = [everyone, similar[similar >= 0]]
    hyperedges: list[Array] = [everyone, np.nonzero(similar >= 0)[0]]
    if topology:
        members.append(topology.sources)
        hyperedges.append(np.repeat(everyone, np.diff(topology.offsets)))
    places = np.concatenate(members), np.concatenate(hyperedges)
    incidence = sparse.csr_array((np.ones(len(places[0]), bool), places)).astype(np.float32)
    incidence = incidence * (1 / np.sqrt(incidence.sum(axis=0)))
    unit = (incidence * (1 / np.sqrt(incidence.power(2).sum(axis=1)))[:, None]).tocsr()
    transposed, pairs = unit.T.tocsr(), []
    for start in range(0, len(similar), _ROWS_A_CHUNK):
        theta = (unit[start : start + _ROWS_A_CHUNK] @ transposed).tocoo()
        ends = np.stack([theta.row + start, theta.col]).astype(np.int32)
        pairs.append(ends[:, (theta.data >= _THRESHOLD) & (ends[0] < ends[1])])
    return np.concatenate(pairs, axis=1)
