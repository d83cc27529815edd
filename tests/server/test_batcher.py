import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hoplane_server.batcher import MAX_BATCH_NODES, Batcher, Work

FAST, EXACT = Work("sage-8x-fp16", False), Work("sage-1x-fp32", False)
SMALL_MS, LARGE_MS = 0.01, 50


@pytest.fixture
def batches():
    return []


@pytest.fixture
def gate():
    """Holds the executor's thread until it is set."""
    return threading.Event()


@pytest.fixture
def submit(engine, batches, gate):
    def run(work, n_id):
        batches.append((work, len(n_id)))
        assert threading.current_thread() is threading.main_thread() or gate.wait(30)
        return engine.predict_rows(n_id, work.variant)

    with ThreadPoolExecutor(1) as executor:
        batcher = Batcher(run, executor, engine.reading)
        yield lambda work, nodes, ms: batcher.submit(work, np.array(nodes, np.int32), ms)
        gate.set()


def test_a_lone_request_is_answered_in_the_next_turn_of_the_loop(submit):
    async def scenario():
        result = submit(FAST, [1], SMALL_MS)
        await asyncio.sleep(0)
        assert result.done()

    asyncio.run(scenario())


def test_requests_of_one_turn_share_a_batch_and_get_their_own_rows(submit, batches, engine):
    requests = [(FAST, [1, 2]), (EXACT, [3]), (FAST, []), (FAST, [2, 9, 4])]

    async def scenario():
        submit(FAST, [7], SMALL_MS).cancel()
        return await asyncio.gather(*(submit(*request, SMALL_MS) for request in requests))

    for (work, nodes), (prediction, rows) in zip(requests, asyncio.run(scenario()), strict=True):
        assert np.array_equal(prediction.logits[rows], engine.predict(nodes, work.variant).logits)
    assert batches == [(FAST, 6), (EXACT, 1)]


def test_large_requests_gather_off_the_loop_while_small_ones_pass(submit, batches, gate):
    async def scenario():
        large = [submit(EXACT, range(100), LARGE_MS)]
        await submit(FAST, [1], SMALL_MS)
        large += [submit(EXACT, range(MAX_BATCH_NODES // 2), LARGE_MS) for _ in range(3)]
        assert not any(result.done() for result in large)
        gate.set()
        await asyncio.gather(*large)

    asyncio.run(scenario())
    assert [n for work, n in batches if work == EXACT] == [
        100,
        MAX_BATCH_NODES,
        MAX_BATCH_NODES // 2,
    ]


@pytest.mark.parametrize("ms", [SMALL_MS, LARGE_MS])
def test_a_failed_batch_fails_its_requests_and_no_others(submit, gate, ms):
    async def scenario():
        gate.set()
        results = [submit(work, [1], ms) for work in (Work("gone", False), FAST)]
        return await asyncio.gather(*results, return_exceptions=True)

    failed, (prediction, _) = asyncio.run(scenario())
    assert "gone" in str(failed)
    assert len(prediction.labels) == 1
