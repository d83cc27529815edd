"""Layers that are faster than the peers' own: FBGEMM gathers and pre-packed oneDNN products.

Each reads the rows `own` and `sources` of a table in place. GCN and GAT leave a node's loop to the
sampler, so they read a row less for each node than Hoplane does.
"""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

_LINEAR = torch.ops.mkldnn._linear_pointwise.default._op
_LINEAR_ONTO = torch.ops.mkldnn._linear_pointwise.binary._op


class Packed:
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 1024)
        self._bias = None if bias is None else bias.detach()

    def __call__(self, rows: Tensor, then: str = "none") -> Tensor:
        return _LINEAR(rows, self._weight, self._bias, then, [], "")

    def onto(self, other: Tensor, rows: Tensor) -> Tensor:
        return _LINEAR_ONTO(rows, other, self._weight, None, "add")


def _sums(table: Tensor, sources: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
    """FBGEMM has a kernel for sums alone."""
    return torch.embedding_bag(table, sources, offsets, False, 0, False, weights, True)[0]


class FusedSage:
    def __init__(self, own: Tensor, neighbours: Tensor, bias: Tensor) -> None:
        self._own, self._neighbours = Packed(own), Packed(neighbours, bias)

    def __call__(
        self, table: Tensor, own: Tensor | None, sources: Tensor, offsets: Tensor
    ) -> Tensor:
        mean = _sums(table, sources, offsets).div_(offsets.diff().clamp_(min=1).unsqueeze_(1))
        return self._own.onto(self._neighbours(mean), _rows(table, own, offsets))


class FusedGin:
    def __init__(self, mlp: torch.nn.Sequential) -> None:
        self._first, self._second = (Packed(mlp[i].weight, mlp[i].bias) for i in (0, 2))

    def __call__(
        self, table: Tensor, own: Tensor | None, sources: Tensor, offsets: Tensor
    ) -> Tensor:
        total = _sums(table, sources, offsets).add_(_rows(table, own, offsets))
        return self._second(self._first(total, "relu"))


class FusedGcn:
    """The caller scales the rows by their degrees, the features once and for all."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = Packed(weight)

    def __call__(
        self, table: Tensor, own: Tensor | None, sources: Tensor, offsets: Tensor
    ) -> Tensor:
        return self._weight(_sums(table, sources, offsets))


class FusedGat:
    """It attends first and multiplies afterwards, which takes a row for each target alone."""

    def __init__(self, weight: Tensor, as_source: Tensor, as_target: Tensor, concat: bool) -> None:
        by_head = weight.detach().unflatten(0, (as_source.shape[1], -1))
        vectors = torch.einsum("eho,hoi->ehi", torch.cat([as_source, as_target]).detach(), by_head)
        self._terms, self._concat = Packed(vectors.flatten(0, 1)), concat
        self._heads = [Packed(head if concat else head / len(by_head)) for head in by_head]

    def __call__(self, table: Tensor, own: None, sources: Tensor, offsets: Tensor) -> Tensor:
        as_source, as_target = self._terms(table).chunk(2, dim=1)
        targets = torch.repeat_interleave(offsets.diff(), output_size=len(sources))
        scores = as_source.index_select(0, sources).add_(as_target.index_select(0, targets))
        shares = leaky_relu(scores, 0.2, inplace=True).exp_().T.contiguous()
        totals = shares.new_zeros(len(shares), offsets.shape[0] - 1).index_add_(1, targets, shares)
        heads = [
            head(_sums(table, sources, offsets, share)).div_(total[:, None].clamp_(min=1e-30))
            for head, share, total in zip(self._heads, shares, totals, strict=True)
        ]
        return torch.cat(heads, dim=1) if self._concat else sum(heads)


def _rows(table: Tensor, own: Tensor | None, offsets: Tensor) -> Tensor:
    return table[: offsets.shape[0] - 1] if own is None else table.index_select(0, own)
