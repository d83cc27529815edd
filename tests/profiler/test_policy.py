from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoplane_client.schemas import Tier
from hoplane_profiler.policy import TIERS, Profile, choose
from hoplane_profiler.report import pick_reference


def profile(name, max_loss, small_ms, large_ms):
    return Profile(name, "fp32", 1, 4, 4, 90, None, max_loss, {1: small_ms, 1024: large_ms})


MS = st.floats(0.001, 100)


@given(st.lists(st.tuples(st.floats(0, 20), MS, MS)), st.floats(0, 20), st.integers(0, 5_000))
def test_the_choice_is_the_fastest_within_the_tolerance(others, tolerance, size):
    profiles = [profile("reference", 0, 1, 50), *(profile("other", *other) for other in others)]
    chosen = choose(profiles, tolerance, size)
    assert chosen.max_loss <= tolerance
    faster = [p for p in profiles if p.estimate_ms(size) < chosen.estimate_ms(size)]
    assert all(p.max_loss > tolerance for p in faster)


def test_fp32_is_chosen_at_the_sizes_where_fp16_measures_slower():
    profiles = [profile("fp32", 0, 0.1, 9), profile("fp16", 0, 0.2, 5)]
    assert [choose(profiles, 0, size).name for size in (1, 1024)] == ["fp32", "fp16"]


def test_estimates_interpolate_and_extend():
    estimates = [profile("p", 0, 1, 1024).estimate_ms(size) for size in (0, 1, 100, 2048)]
    assert estimates == pytest.approx([1, 1, 100, 2048])


def test_the_reference_is_the_most_accurate_and_the_faster_in_a_tie():
    assert pick_reference([88, 90, 90, 89], [4, 3, 2, 1]) == 2


def test_the_sdk_names_the_same_tiers():
    assert get_args(Tier) == tuple(TIERS)
