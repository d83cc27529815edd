"""All that is kept for one variant, and how an update's effect spreads through it."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.live.adjacency import Touched
from hoplane_engine.live.graph import Wiring
from hoplane_engine.plan import Aggregate
from hoplane_engine.reuse.budget import Budget
from hoplane_engine.reuse.store import RowStore

_STATE_BYTES = 4


class Memo:
    """A store for each layer; the last one's rows are the answers.

    Every row that a kept row rests on is kept or watched, so an update's effect needs following
    only through those. That work is thus bounded by the work that computed them.
    """

    def __init__(self, hops: Sequence[Aggregate], classes: int, budget: Budget) -> None:
        self._hops, self._classes, self._budget = hops, classes, budget
        self._lock = threading.RLock()
        self._stores: list[RowStore] = []

    def acquire(self, nodes: int) -> Sequence[RowStore]:
        """The stores, until `release`. None, and nothing to release, if another thread has them
        or the budget has no room: computing afresh gives the same answer, and beats waiting."""
        if not self._lock.acquire(blocking=False):
            return ()
        if not self._stores:
            nodes += nodes // 8 + 1_024  # room for new ones
            needed = _STATE_BYTES * nodes * len(self._hops)
            if needed <= self._budget.total // 2 and self._budget.claim(self, needed) == needed:
                eager = [False] * (len(self._hops) - 1) + [True]
                self._stores = [RowStore(nodes, self._budget, self._lock, e) for e in eager]
            else:
                self._budget.release(self)
                self._lock.release()
                return ()
        return self._stores

    def release(self) -> None:
        self._lock.release()

    def count_missing(self, n_id: Rows) -> int:
        """It takes no lock, so it is a guess."""
        stores = self._stores
        if not stores:
            return len(n_id)
        return int(np.count_nonzero(stores[-1].states.take(n_id, mode="clip") >= 0))

    def answer(self, n_id: Rows, compute: Callable[[Rows], Floats]) -> tuple[Floats, int, float]:
        """The logits, and the `reused` and `fresh_share` of a `Prediction`."""
        found, missing = self._stores[-1].look_up(n_id, 4 * self._classes)
        logits, reused = found.view(np.float32), len(n_id) - len(missing)
        if not len(missing):
            return logits, reused, 1.0
        nodes, hidden = n_id.take(missing), self._stores[-2:][0]
        hidden.fresh_share = 1.0
        fresh = compute(nodes)
        self._stores[-1].offer(nodes, fresh.view(np.uint8))
        if reused:
            logits[missing] = fresh
        return logits if reused else fresh, reused, hidden.fresh_share

    def give_up(self) -> bool:
        return False  # its stores give their rows up, but the states say what those rest on

    def invalidate(self, features: Rows, touched: Touched, wiring: Wiring, nodes: int) -> None:
        """No prediction may run meanwhile. `features` are the nodes whose own have changed."""
        with self._lock:
            if self._stores and nodes > len(self._stores[0].states):
                for store in self._stores:
                    self._budget.release(store)
                self._stores = []
            changed = features
            for hop, store in zip(self._hops, self._stores, strict=False):
                resampled = touched.nodes
                if hop.reduce == "gcn":  # a node's degree weighs each edge that it is on
                    changed = np.concatenate([changed, resampled])
                elif hop.fanout is not None:
                    resampled = resampled[touched.places < hop.fanout]
                readers = _readers(changed, hop.fanout, store, wiring)
                changed = store.invalidate(np.concatenate([changed, resampled, readers]))


def _readers(sources: Rows, fanout: int | None, store: RowStore, wiring: Wiring) -> Rows:
    """The watched nodes that have one of `sources` in their sample."""
    if fanout == 0 or not len(sources):
        return sources[:0]
    offsets, targets = wiring.outgoing.first(sources, None)
    if fanout is None:
        return targets
    watched = store.is_watched(targets)
    sources, targets = np.repeat(sources, np.diff(offsets))[watched], targets[watched]
    readers: Rows = targets[wiring.incoming.are_among_first(sources, targets, fanout)]
    return readers
