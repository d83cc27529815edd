"""Sends a model a little of every kind of request, so that the demo's dashboard has data.

python traffic.py URL MODEL
"""

import random
import sys
import time
from contextlib import suppress

from hoplane_client import Client, HoplaneClientError

TIERS = ("exact", "high", "balanced", "balanced", "fast", "fastest")


def send_round(client: Client, nodes: int) -> None:
    for tier in TIERS:
        size = random.choice((1, 1, 1, 8, 32, 256))
        client.predict(random.sample(range(nodes), size), tolerance=tier, deadline_ms=1_000)
    edge = random.sample(range(nodes), 2)
    if client.update(add_edges=[edge]).added_edges:
        client.update(remove_edges=[edge])
    if random.random() < 0.1:
        client.predict(["no such node"])


if __name__ == "__main__":
    with Client(sys.argv[1], model=sys.argv[2]) as demo:
        count = demo.report().nodes
        while True:
            with suppress(HoplaneClientError):
                send_round(demo, count)
            time.sleep(0.1)
