"""Without a GPU, Triton interprets its kernels. It decides that when it is first imported."""

import os

from hoplane_engine.devices import find_devices

HAS_GPU = find_devices("auto") != ["cpu"]
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")
