"""What the processor that numba compiles for can do, and the tile shape that follows."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features

FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_ENABLED = {flag[1:] for flag in FEATURES.split(",") if flag.startswith("+")}

HAS_BF16_DOT = "avx512bf16" in _ENABLED
HAS_FP16_CONVERSION = "f16c" in _ENABLED or platform.machine() in ("aarch64", "arm64")

# A tile of TILE_ROWS x PANEL sums, two vectors of weights and one input fill the registers.
LANES, TILE_ROWS = (16, 12) if "avx512bw" in _ENABLED else (8, 6)
PANEL = 2 * LANES
MAX_GROUP_ROWS = 4 * TILE_ROWS  # a whole number of vectors, too

CACHE_LINE = 64
