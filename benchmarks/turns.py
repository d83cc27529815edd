"""The timing loop that every contender runs, each in its own environment and process."""

import gc
import json
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

HIDDEN = 256
FANOUT = [25, 10]

_TURN_SECONDS = 0.15
_MIN_CALLS = 3

Setup = Callable[[], Callable[[np.ndarray], Any]]
"""Switches to one configuration, and returns its function from node ids to logits."""


def take_turns(num_nodes: int, configurations: Mapping[str, Setup]) -> None:
    """Print the configurations' names, then answer each [name, batch] line with call times."""
    rng = np.random.default_rng(0)
    gc.freeze()
    print(json.dumps(list(configurations)), flush=True)
    for line in sys.stdin:
        name, batch = json.loads(line)
        logits = configurations[name]()
        seconds: list[float] = []
        while len(seconds) <= _MIN_CALLS or sum(seconds[1:]) < _TURN_SECONDS:
            nodes = rng.choice(num_nodes, batch, replace=False)
            start = time.perf_counter()
            logits(nodes)
            seconds.append(time.perf_counter() - start)
        print(json.dumps(seconds[1:]), flush=True)  # the first call warmed the caches
