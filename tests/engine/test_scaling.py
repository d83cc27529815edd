import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hoplane_engine.scaling import Scaling

COLUMNS = arrays(np.float64, (12, 1), elements=st.floats(allow_nan=False, allow_infinity=False))


@given(COLUMNS, COLUMNS)
def test_any_finite_value_fits_fp16_and_keeps_its_order(fitted_on, later):
    scaled = Scaling.fit(fitted_on).apply(np.sort(later, axis=0)).astype(np.float16)
    assert np.isfinite(scaled).all()
    assert (np.diff(scaled, axis=0) >= 0).all()


def test_timestamps_and_amounts_do_not_collapse_in_fp16():
    rng = np.random.default_rng(0)
    x = np.column_stack([1.7e9 + rng.uniform(0, 3600, 1000), rng.lognormal(3, 2, 1000)])
    x[0, 1] = 1e12
    for column in Scaling.fit(x).apply(x).astype(np.float16).T:
        assert len(np.unique(column)) > 700


def test_sparse_columns_are_never_centred():
    x = np.random.default_rng(0).random((200, 30)) < 0.1
    assert np.array_equal(Scaling.fit(x).apply(x), x)


def test_timestamps_with_zero_for_never_keep_their_differences():
    rng = np.random.default_rng(0)
    x = (1.7e9 + rng.uniform(0, 20 * 86_400, (1000, 1))) * (rng.random((1000, 1)) < 0.4)
    assert len(np.unique(Scaling.fit(x).apply(x).astype(np.float16))) > 300


@pytest.mark.parametrize("small", [1e-17, 1e-3])
def test_a_column_of_mostly_tiny_values_does_not_drown_the_others(small):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 1)) * np.where(rng.random((1000, 1)) < 0.7, small, 1)
    assert Scaling.fit(x).apply(x).std() <= 2.01
