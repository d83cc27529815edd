"""Each key's rate, counted over all the workers in one mapped file."""

import fcntl
import mmap
import os
import time
from pathlib import Path

_BURST_SECONDS = 1.0


class RateLimits:
    """For each key it holds the time up to which that key has spent its allowance."""

    def __init__(self, path: Path, keys: int) -> None:
        self._file = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        os.ftruncate(self._file, 8 * keys)
        self._spent_until = memoryview(mmap.mmap(self._file, 0)).cast("d")

    def spend(self, key: int, rate: float) -> float:
        """0 if one more request is allowed, or else the seconds until it is."""
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            now = time.monotonic()
            until = max(self._spent_until[key], now)
            if (wait := until - now - max(_BURST_SECONDS - 1 / rate, 0)) > 1e-9:
                return wait
            self._spent_until[key] = until + 1 / rate
            return 0.0
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
