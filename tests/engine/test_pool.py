import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hoplane_engine import Engine
from hoplane_engine.cpu import pool
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.jit import kernel
from tests.support import wait_for

VARIANT = "sage-1x-fp32"


def helpers():
    return {thread for thread in threading.enumerate() if thread.name == "hoplane"}


@pytest.fixture
def eager(engine, monkeypatch):
    """An engine that shares even its smallest jobs."""
    monkeypatch.setattr(pool, "_COST_A_SEAT", 1)
    monkeypatch.setattr(pool, "_COST_A_WAKING", 1)
    return Engine(engine.bundle, CpuBackend(4))


def test_more_callers_than_places_get_the_bits_of_one_thread(eager):
    expected = Engine(eager.bundle, CpuBackend(1)).predict(range(8_000), VARIANT).logits
    rng = np.random.default_rng(0)
    batches = [rng.integers(8_000, size=int(size)) for size in 2 ** rng.uniform(0, 9, 2_000)]
    with ThreadPoolExecutor(7) as callers:
        answers = list(callers.map(lambda nodes: eager.predict(nodes, VARIANT).logits, batches))
    assert np.array_equal(np.concatenate(answers), expected[np.concatenate(batches)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_answers_without_helpers(eager):
    expected = eager.predict(range(500), VARIANT).logits
    if not (child := os.fork()):
        os._exit(not np.array_equal(eager.predict(range(500), VARIANT).logits, expected))
    assert os.waitpid(child, 0)[1] == 0


def test_helpers_sleep_when_idle_and_end_with_their_engine(engine):
    earlier, own = helpers(), Engine(engine.bundle, CpuBackend(3))
    started = helpers() - earlier
    own.predict(range(8_000), VARIANT)

    def run_times():
        paths = (Path(f"/proc/self/task/{thread.native_id}/schedstat") for thread in started)
        return [path.read_text() for path in paths]

    def are_asleep():
        before = run_times()
        time.sleep(0.05)
        return run_times() == before

    assert len(started) == 2
    wait_for(are_asleep)
    del own
    gc.collect()
    wait_for(lambda: not started & helpers())


@kernel
def allocate(sizes):
    sizes[1] = np.ones(sizes[0], np.uint8)[sizes[1]]


@kernel
def launch(board, seats, sizes):
    pool.share(board, seats, allocate, (sizes,))


def test_a_job_that_finds_no_memory_raises_and_frees_its_place():
    team = pool.Helpers(1)
    with pytest.raises(MemoryError):
        team.run(10**6, launch, np.array([2**60, 0]))
    team.run(10**6, launch, sizes := np.array([9, 0]))
    assert sizes[1] == 1
    assert not team._board[:: pool._PLACE_BYTES // 8].any()


@pytest.mark.parametrize(("quota", "cores"), [("150000", 2), ("1000", 1), ("max", 64)])
def test_a_containers_quota_limits_the_threads(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(pool, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert pool.available_cores() == cores
