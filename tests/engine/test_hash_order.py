import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoplane_engine.graph import Adjacency
from hoplane_engine.hash_order import build_adjacency

EDGES = st.lists(st.tuples(st.integers(0, 14), st.integers(0, 14)), max_size=120)


def neighbours(edges, keys=range(15)):
    adjacency = build_adjacency(np.array(edges, int).reshape(-1, 2).T, np.array(keys))
    return [part.tolist() for part in np.split(adjacency.indices, adjacency.indptr[1:-1])]


@given(EDGES, st.randoms())
def test_the_order_depends_on_ids_alone(edges, random):
    expected = neighbours(edges)
    assert [sorted(sources) for sources in expected] == [
        sorted({source for source, target in edges if target == node}) for node in range(15)
    ]
    keys = random.sample(range(15), 15)
    moved = [(keys.index(source), keys.index(target)) for source, target in edges]
    rows = neighbours(random.sample(moved, len(moved)), keys)
    assert [[keys[row] for row in rows[keys.index(node)]] for node in range(15)] == expected


@given(EDGES, st.integers(0, 14), st.integers(1, 5))
def test_a_new_edge_changes_at_most_one_member_of_a_sample(edges, source, fanout):
    before, after = (set(neighbours(e)[0][:fanout]) for e in (edges, [*edges, (source, 0)]))
    assert after - before <= {source}


def test_the_first_neighbours_are_a_fair_sample():
    edges = [(source, target) for source in range(20) for target in range(4_000)]
    counts = np.bincount(np.array(neighbours(edges, range(4_000)))[:, :5].ravel())
    assert np.abs(counts - 1_000).max() < 110  # four standard deviations


def test_the_order_is_part_of_the_bundle_format():
    def mix(key):
        key = (key + 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        return key ^ key >> 31

    expected = sorted(range(15), key=lambda source: mix(mix(3) ^ source))
    assert neighbours([(source, 3) for source in range(15)])[3] == expected


@pytest.mark.parametrize(
    ("indptr", "indices"),
    [([0, 1], [1]), ([0, 1], [-1]), ([0, 2], [0]), ([1, 1], [0]), ([0, 2, 1], [0]), ([], [])],
)
def test_no_invalid_adjacency_can_be_made(indptr, indices):
    with pytest.raises(ValueError, match="adjacency"):
        Adjacency(np.array(indptr, np.int64), np.array(indices, np.int32))
