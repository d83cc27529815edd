"""Global magnitude pruning and momentum sprouting (Eq. 3.9 and 3.10)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Array
from hoplane_variants.psgnn.schedule import surviving

# A matrix keeps at least this much of an even share. One with few inputs starts with larger
# weights than the others, and by magnitude alone it could take all the places.
_PROTECTED = 0.2


class WeightMask:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self._matrices = [matrix.detach() for matrix in matrices]
        self._kept = torch.ones(sum(matrix.numel() for matrix in matrices))
        self._send_masks()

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
        magnitudes = _magnitudes(self._matrices)
        for own in magnitudes:
            own[_largest(own, int(_PROTECTED * (count - sprouts) * len(own) / len(kept)))] = np.inf
        alive = np.flatnonzero(kept)
        staying = alive[_largest(np.concatenate(magnitudes)[alive], count - sprouts)]
        kept[:] = 0
        kept[staying] = 1
        self._send_masks()
        self.apply()  # before the sprouts, which start at zero
        pruned = np.flatnonzero(kept == 0)
        kept[pruned[_largest(np.concatenate(_magnitudes(momenta))[pruned], sprouts)]] = 1
        self._send_masks()

    def _send_masks(self) -> None:
        parts = torch.split(
            self._kept.to(self._matrices[0].device), [m.numel() for m in self._matrices]
        )
        self._masks = [part.view_as(m) for part, m in zip(parts, self._matrices, strict=True)]


def _magnitudes(tensors: Sequence[Tensor]) -> list[Array]:
    return [np.abs(tensor.cpu().numpy()).ravel() for tensor in tensors]


def _largest(values: Array, count: int) -> Array:
    return np.argpartition(-values, count - 1)[:count] if count else np.empty(0, int)
