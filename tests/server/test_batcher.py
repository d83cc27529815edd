import asyncio
import threading
import time
from dataclasses import dataclass, field

import numpy as np
import pytest

from hoplane_client import DeadlineExceeded, Overloaded
from hoplane_engine.live.lock import SharedLock
from hoplane_server.asking import Abandoned, Ask
from hoplane_server.batcher import FEW_NODES, INLINE_MS, Batcher
from hoplane_server.jobs import MAX_BATCH_NODES

SMALL_MS, LARGE_MS = 0.01, 50
MANY = range(FEW_NODES + 1)


@dataclass(eq=False)
class Doubling:
    """On a thread, it waits for its gate. It refuses a negative number."""

    batches: list = field(default_factory=list)
    gate: threading.Event = field(default_factory=threading.Event)
    reading: SharedLock = field(default_factory=SharedLock)

    def run(self, n_id, waited):
        self.batches.append(len(n_id))
        assert threading.current_thread() is threading.main_thread() or self.gate.wait(30)
        if (n_id < 0).any():
            raise ValueError("negative")
        return 2 * n_id

    async def started(self, batches=1):
        while len(self.batches) < batches:
            await asyncio.sleep(0.001)


@pytest.fixture
def work():
    yield (made := Doubling())
    made.gate.set()


@pytest.fixture
def submit():
    batcher = Batcher(lanes=1, longest_queue_ms=1_000)

    def submit(work, nodes, ms, within=np.inf, **options):
        ask = Ask(due=time.perf_counter() + within, **options)
        return batcher.submit(work, np.int32(nodes), ask, len(nodes), ms, ms <= INLINE_MS)

    return submit


def test_a_lone_request_is_answered_in_the_next_turn_of_the_loop(submit, work):
    async def scenario():
        result = submit(work, [1], SMALL_MS)
        await asyncio.sleep(0)
        assert result.done()

    asyncio.run(scenario())


def test_requests_of_one_turn_share_a_batch_and_get_their_own_rows(submit, work):
    requests = [(work, [1, 2]), (other := Doubling(), [3]), (work, []), (work, [2, 9, 4])]

    async def scenario():
        submit(work, [7], SMALL_MS).cancel()
        return await asyncio.gather(*(submit(*request, SMALL_MS) for request in requests))

    for (_, nodes), (doubled, rows) in zip(requests, asyncio.run(scenario()), strict=True):
        assert doubled[rows].tolist() == [2 * node for node in nodes]
    assert (work.batches, other.batches) == ([6], [1])


def test_large_requests_gather_off_the_loop_while_small_ones_pass(submit, work):
    async def scenario():
        large = [submit(work, MANY, LARGE_MS)]
        await work.started()
        large += [submit(work, range(MAX_BATCH_NODES // 2), LARGE_MS) for _ in range(3)]
        (other := Doubling()).gate.set()
        await asyncio.gather(submit(other, [1], SMALL_MS), submit(other, [1], LARGE_MS))
        assert not any(result.done() for result in large)
        work.gate.set()
        await asyncio.gather(*large)

    asyncio.run(scenario())
    assert work.batches == [len(MANY), MAX_BATCH_NODES, MAX_BATCH_NODES // 2]


@pytest.mark.parametrize("ms", [SMALL_MS, LARGE_MS])
def test_one_bad_request_does_not_fail_its_batch(submit, work, ms):
    async def scenario():
        results = [submit(work, [node], ms) for node in (1, -1, 2)]
        work.gate.set()
        return await asyncio.gather(*results, return_exceptions=True)

    (first, _), failed, (last, _) = asyncio.run(scenario())
    assert (first.tolist(), str(failed), last.tolist()) == ([2], "negative", [4])


def test_a_full_queue_and_a_hopeless_deadline_are_refused_at_once(submit, work):
    async def scenario():
        waiting = [submit(work, MANY, 1)]
        waiting += [submit(work, MANY, 2)]
        await work.started(2)
        waiting += [submit(work, MANY, 600)]
        with pytest.raises(Overloaded, match="would miss its deadline"):
            submit(work, MANY, 10, within=0.5)
        waiting += [submit(work, MANY, 600)]
        with pytest.raises(Overloaded, match="queue is full"):
            submit(work, MANY, 10)
        work.gate.set()
        await asyncio.gather(*waiting)

    asyncio.run(scenario())


def test_expired_and_abandoned_work_is_never_computed(submit, work):
    async def scenario():
        first, left = submit(work, MANY, 2), asyncio.Event()
        await work.started()
        expiring = submit(work, range(200), 2, within=0.05)
        abandoned = submit(work, range(300), 2, departure=left.wait)
        kept = submit(work, range(400), 2)
        left.set()
        with pytest.raises(Abandoned):
            await abandoned
        with pytest.raises(DeadlineExceeded):
            await expiring
        with pytest.raises(DeadlineExceeded):
            await submit(work, [1], SMALL_MS, within=0)
        work.gate.set()
        await asyncio.gather(first, kept)

    asyncio.run(scenario())
    assert work.batches == [len(MANY), 400]


def test_no_request_joins_a_batch_that_it_would_make_late(submit, work):
    async def scenario():
        results = [submit(work, MANY, 2)]
        await work.started()
        results += [submit(work, range(200), 2, within=0.8), submit(work, range(300), 900)]
        work.gate.set()
        await asyncio.gather(*results)

    asyncio.run(scenario())
    assert work.batches == [len(MANY), 200, 300]


def test_a_long_queue_drains_past_any_number_of_abandoned_jobs(submit, work):
    async def scenario():
        first = submit(work, MANY, 2)
        await work.started()
        results = [submit(work, [index] * len(MANY), 1.1) for index in range(800)]
        for result in results[:600]:
            result.cancel()
        work.gate.set()
        answers = await asyncio.gather(first, *results[600:])
        assert [rows[part][0] for rows, part in answers[1:]] == list(range(1_200, 1_600, 2))

    asyncio.run(scenario())
