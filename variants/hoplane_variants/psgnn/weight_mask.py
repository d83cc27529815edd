"""Global magnitude pruning and momentum sprouting (Eq. 3.9 and 3.10)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Array
from hoplane_variants.psgnn.schedule import surviving


class WeightMask:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self._matrices = [matrix.detach() for matrix in matrices]
        self._kept = torch.ones(sum(matrix.numel() for matrix in matrices))
        parts = torch.split(self._kept, [matrix.numel() for matrix in matrices])
        self._masks = [part.view_as(matrix) for part, matrix in zip(parts, matrices, strict=True)]

    @property
    def sparsity(self) -> float:
        return 1 - int(np.count_nonzero(self._kept.numpy())) / len(self._kept)

    def apply(self) -> None:
        """Call after each step. Gradients stay whole, so a pruned weight still gathers momentum."""
        for matrix, mask in zip(self._matrices, self._masks, strict=True):
            matrix.mul_(mask)

    def update(self, sparsity: float, regrowth: float, momenta: Sequence[Tensor]) -> None:
        kept = self._kept.numpy()
        count = surviving(len(kept), sparsity)
        sprouts = int(regrowth * count)
        staying = _largest(self._matrices, np.flatnonzero(kept), count - sprouts)
        kept[:] = 0
        kept[staying] = 1
        self.apply()  # before the sprouts, which start at zero
        kept[_largest(momenta, np.flatnonzero(kept == 0), sprouts)] = 1


def _largest(tensors: Sequence[Tensor], among: Array, count: int) -> Array:
    """Those `count` of the positions `among` whose entries are of the greatest magnitude."""
    if not count:
        return among[:0]
    magnitudes = np.abs(np.concatenate([tensor.numpy().ravel() for tensor in tensors])[among])
    return among[np.argpartition(-magnitudes, count - 1)[:count]]
