"""Compile each kernel as the back end launches it, down to machine code, and run none.

python -m tests.gpu.compiling CAPABILITY BUNDLE...
"""

import re
import sys
from types import SimpleNamespace

import numpy as np
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from hoplane_engine import Engine
from hoplane_engine.bundle import Bundle
from hoplane_engine.cuda.backend import CudaBackend
from tests.gpu.simulation import SimulatedCard, simulating


class CompilingCard(SimulatedCard):
    def __init__(self):
        super().__init__()
        self.compiled = set()

    def run_kernel(self, kernel, grid, arguments, constants):
        cases = [constants]
        if constants.get("reduce") == "sum":
            cases.append(constants | {"reduce": "max"})
        for case in cases:
            code = kernel.run(*arguments, grid=grid, warmup=True, **case).asm
            name, ptx = kernel.__name__, code["ptx"]
            assert code["cubin"]
            assert name != "aggregate" or not re.search(r"\b(atom|red)\.", ptx)
            assert name != "ship" or "ld.global.v4.b32" in ptx, "rows are not read in vectors"
            assert case.get("precision") != "ieee" or "tf32" not in ptx
            self.compiled.add(f"{name}:{re.search(r'sm_[0-9]+', ptx)[0]}")


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    with simulating(CompilingCard()) as card:
        for path in sys.argv[2:]:
            engine = Engine(Bundle.open(path), CudaBackend(card, cache_megabytes=0.005))
            for variant in (engine.variants[0], engine.variants[-1]):
                engine.predict_rows(np.int32([0, 1, 2]), variant)
    print(*sorted(card.compiled))
