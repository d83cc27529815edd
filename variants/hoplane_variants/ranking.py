"""Scores for the feature columns: a pruned variant keeps the highest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from hoplane_engine.arrays import Array, Floats

_OWN_SPREAD_POWER = 0.25
_LASSO_EPOCHS = 300
_LASSO_BATCH = 1024
_LASSO_RATE = 0.01


@dataclass(frozen=True)
class FirstLayer:
    """The full model's first product, on training nodes. SAGE has two parts: own and neighbours."""

    weight: Floats
    """[outputs, parts, features]."""
    seen: Floats
    """[nodes, parts, features]: what the weights multiply."""
    raw: Array
    """[nodes, features], before scaling; NaN where empty."""
    seed: int
    is_own: bool = False
    """Whether Hoplane trained it: on scaled columns, and with weight decay."""


def saliency(layer: FirstLayer) -> Array:
    """The norm of a column's weights times the standard deviation of what they see.

    In Hoplane's own models, scaling has evened out the units, and decay has shrunk idle weights.
    The spread then mostly says how common a column is, and at full strength it drops rare
    columns that tell much.
    """
    spread = layer.seen.std(axis=0, dtype=np.float64) ** (_OWN_SPREAD_POWER if layer.is_own else 1)
    effect = np.linalg.norm(layer.weight, axis=0) * spread
    return np.asarray(effect.sum(axis=0))


def transwt(layer: FirstLayer) -> Array:
    """The L1 norm of a column's weights."""
    return np.asarray(np.abs(layer.weight).sum(axis=(0, 1)))


def featmag(layer: FirstLayer) -> Array:
    """A column's mean absolute raw value."""
    return np.asarray(np.nansum(np.abs(layer.raw), axis=0, dtype=np.float64) / len(layer.raw))


def lasso(layer: FirstLayer) -> Array:
    """The mask b that minimises |Z W - (b * Z) W|^2 + penalty * |b|, as the penalty rises.

    The mask starts at 1. Columns that reach 0 are ordered by how long they lasted.
    """
    weight, seen = torch.from_numpy(layer.weight).flatten(1), torch.from_numpy(layer.seen)
    # Alone, a column would reach 0 at twice its energy; the last penalty takes out most of them.
    energy = (np.square(layer.weight).sum(axis=0) * np.square(layer.seen).mean(axis=0)).sum(axis=0)
    final_penalty = 2 * float(np.quantile(energy[energy > 0], 0.9)) if energy.any() else 1.0
    mask = torch.ones(seen.shape[2], requires_grad=True)
    optimiser = torch.optim.Adam([mask], _LASSO_RATE)
    rng, lasted = np.random.default_rng(layer.seed), torch.zeros(len(mask))
    for epoch in range(1, _LASSO_EPOCHS + 1):
        batch = seen[rng.permutation(len(seen))[:_LASSO_BATCH]]
        optimiser.zero_grad()
        with torch.enable_grad():
            error = ((batch * (1 - mask)).flatten(1) @ weight.T).square().sum(dim=1).mean()
            (error / final_penalty + epoch / _LASSO_EPOCHS * mask.sum()).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        lasted += mask.detach().clamp_(min=0) / _LASSO_EPOCHS
    return np.asarray((mask.detach().double() + 1e-3 * lasted).numpy())


RANKINGS: dict[str, Callable[[FirstLayer], Array]] = {
    ranking.__name__: ranking for ranking in (saliency, transwt, featmag, lasso)
}


def rank_columns(ranking: str, layer: FirstLayer) -> Array:
    return np.argsort(-RANKINGS[ranking](layer), kind="stable")
