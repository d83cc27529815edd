"""The steps of Algorithm 1, each against the paper's formula on dense matrices."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.plan import Sampling
from hoplane_variants.data.labels import Labels
from hoplane_variants.psgnn import candidates
from hoplane_variants.psgnn.edge_mask import EdgeMask, Links
from hoplane_variants.psgnn.homophily import homophily
from hoplane_variants.psgnn.propagation import propagate, seed_labels
from hoplane_variants.psgnn.schedule import schedule, surviving
from hoplane_variants.psgnn.weight_mask import WeightMask

BACKEND = CpuBackend(1)


def adjacency_of(edge_index, nodes):
    return build_adjacency(np.asarray(edge_index), np.arange(nodes))


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


@given(steps=st.integers(1, 10_000))
def test_the_schedule_is_cubic_and_ends_at_the_target(steps):
    rounds = schedule(steps)
    assert rounds[steps] == (1, 0)
    assert min(rounds) >= 1
    expected = 1 - np.linspace(1, 0, len(rounds) + 1)[1:] ** 3
    np.testing.assert_allclose([stage.progress for stage in rounds.values()], expected)
    assert surviving(10, 0.7) == 3


def test_labels_spread_from_training_nodes_which_stay_clamped():
    rng = np.random.default_rng(0)
    edges, train = rng.integers(30, size=(2, 70)), np.arange(0, 30, 4, dtype=np.int32)
    seeds = seed_labels(Labels(rng.integers(3, size=30), (0, 1, 2)), train)
    assert np.flatnonzero(seeds.any(axis=1)).tolist() == train.tolist()
    matrix, expected = np.zeros((30, 30)), seeds
    matrix[edges[1], edges[0]] = 1
    for _ in range(10):
        expected = matrix / matrix.sum(axis=1, keepdims=True).clip(min=1) @ expected
        expected[train] = seeds[train]
    actual = propagate(BACKEND, adjacency_of(edges, 30), seeds, train)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_homophily_is_zero_for_random_edges_even_with_a_rare_class():
    rng, train = np.random.default_rng(0), np.arange(3_000, dtype=np.int32)
    labels = Labels((np.arange(4_000) % 20 == 0).astype(np.int32), (0, 1))
    edges = rng.integers(4_000, size=(2, 40_000))
    assert abs(homophily(adjacency_of(edges, 4_000), labels, train)) < 0.03
    alike = edges[:, (labels.y[edges[0]] == labels.y[edges[1]]) | (edges[0] >= 3_000)]
    assert homophily(adjacency_of(alike, 4_000), labels, train) == pytest.approx(1)
    assert homophily(adjacency_of(edges, 4_000), labels, train[:30]) is None


@pytest.mark.parametrize("with_topology", [True, False])
def test_candidates_are_the_strong_entries_of_theta(with_topology):
    rng, everyone = np.random.default_rng(0), np.arange(60, dtype=np.int32)
    edges, x = rng.integers(60, size=(2, 120)), rng.standard_normal((60, 4), np.float32)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    incidence = np.zeros((60, 60))
    incidence[np.argsort(-unit @ unit.T)[:, : candidates.NEIGHBOURS + 1], everyone[:, None]] = 1
    topology = None
    if with_topology:
        incidence[edges[0], edges[1]] = 1
        topology = BACKEND.sample(adjacency_of(edges, 60), everyone, Sampling(None))
    scaled = incidence / np.sqrt(incidence.sum(axis=1, keepdims=True))
    theta = scaled / incidence.sum(axis=0) @ scaled.T
    strong = theta >= 0.3 * np.sqrt(np.outer(theta.diagonal(), theta.diagonal()))
    found = candidates.strong_pairs(candidates.nearest_neighbours(x, seed=0), topology)
    assert pairs(found) == pairs(np.array(np.nonzero(np.triu(strong, 1))))
    assert found.shape[1] > 60


def test_approximate_neighbours_are_near_and_a_hub_of_equal_rows_stays_linear():
    rng, nodes = np.random.default_rng(0), 30_000
    cluster = np.arange(nodes) % 50
    x = (rng.standard_normal((50, 100))[cluster] + rng.standard_normal((nodes, 100))).astype("f4")
    x[20_000:], x[:10] = 1, 0
    similar = candidates.nearest_neighbours(x, seed=0)
    assert (similar[:10] == -1).all()
    assert (cluster[similar[10:20_000]] == cluster[10:20_000, None]).mean() > 0.99
    everyone = np.arange(nodes, dtype=np.int32)
    star = adjacency_of([[*everyone, *0 * everyone], [*0 * everyone, *everyone]], nodes)
    topology = BACKEND.sample(star, everyone, Sampling(candidates.HYPEREDGE_FANOUT))
    assert candidates.strong_pairs(similar, topology).shape[1] < 10 * nodes


@given(sparsity=st.floats(0, 0.99), regrowth=st.floats(0, 1), seed=st.integers(0, 99))
def test_edges_reach_the_sparsity_stay_symmetric_and_obey_the_cutoff(sparsity, regrowth, seed):
    rng = np.random.default_rng(seed)
    edges = rng.integers(50, size=(2, 150))
    original = adjacency_of(np.concatenate([edges, edges[::-1]], axis=1), 50)
    offered = rng.integers(50, size=(2, 100), dtype=np.int32)
    mask, z = EdgeMask(Links.join(original, offered, np.arange(50))), rng.random((50, 3), "f4")
    kept = mask.update(sparsity, regrowth, z).edge_index
    before, after = (np.count_nonzero(e[0] != e[1]) for e in (original.edge_index, kept))
    assert after - surviving(before, sparsity) in (0, 1)
    assert kept.shape[1] - after == len(original.indices) - before  # the loops stay
    assert mask.sparsity == 1 - after / before
    assert pairs(kept) == pairs(kept[::-1])
    assert np.linalg.norm(z[kept[0]] - z[kept[1]], axis=1).max() == pytest.approx(mask.cutoff)
    sprouted = pairs(kept) - pairs(original.edge_index)
    assert sprouted <= pairs(offered) | pairs(offered[::-1])
    assert len(sprouted) <= regrowth * kept.shape[1] + 2


def test_the_farthest_edges_go_and_the_nearest_candidates_sprout_keeping_direction():
    z = np.float32([[0], [0.1], [0.3], [0.9], [0.31]])
    original = adjacency_of([[0, 1, 2, 0], [1, 2, 3, 3]], 5)
    links = Links.join(original, np.int32([[2, 3, 0], [4, 4, 1]]), np.arange(5))
    assert pairs(EdgeMask(links).update(0.5, 0, z).edge_index) == {(0, 1), (1, 2)}
    assert pairs(EdgeMask(links).update(0, 0.5, z).edge_index) == {(0, 1), (1, 2), (2, 4), (4, 2)}


def test_weights_are_pruned_across_layers_and_sprout_at_zero_by_momentum():
    matrices = [torch.tensor([[9.0, -8, 7], [6, 1, -2]]), torch.tensor([[0.3, 0.4, 0.5, 0.6]])]
    momenta = [torch.zeros(2, 3), torch.tensor([[0.0, -5, 1, 0]])]
    mask = WeightMask(matrices)
    mask.update(0.6, 0.25, momenta)
    assert [matrix.tolist() for matrix in matrices] == [[[9, -8, 7], [0, 0, 0]], [[0, 0, 0, 0]]]
    for matrix in matrices:
        matrix.fill_(1)
    mask.apply()
    assert [matrix.tolist() for matrix in matrices] == [[[1, 1, 1], [0, 0, 0]], [[0, 1, 0, 0]]]
    assert mask.sparsity == 0.6


def test_a_matrix_of_small_weights_is_not_pruned_away():
    matrices = [torch.rand(10, 100) + 1, torch.rand(100, 10) / 100]
    WeightMask(matrices).update(0.9, 0, matrices)
    assert [int(matrix.count_nonzero()) for matrix in matrices] == [180, 20]
