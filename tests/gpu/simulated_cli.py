"""`hoplane`, on a machine with two simulated cards."""

import multiprocessing
import os
import sys
from contextlib import ExitStack

from hoplane_cli.main import main
from hoplane_engine import devices
from hoplane_engine.cuda import card
from hoplane_profiler import latency
from tests.gpu.simulation import SimulatedCard, simulating

simulated, lasting = SimulatedCard(triton=False), ExitStack()


def open_card(index):
    print(f"{multiprocessing.current_process().name} has GPU {index}", file=sys.stderr)
    return simulated


# At the top level, since each worker imports this module again.
devices._count_gpus, card.Card = lambda: (2, ""), open_card
os.environ["HOPLANE_DEVICE"] = "auto"
latency._ROUNDS, latency._TURN_CALLS = 1, 2
simulated.largest_tensor = 40_000
lasting.enter_context(simulating(simulated))

if __name__ == "__main__":
    main()
