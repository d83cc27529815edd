"""A model that the user trained: rebuilt, and checked against the data."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.task import Label
from hoplane_variants.architectures import ADOPTABLE
from hoplane_variants.architectures.basic import BasicNetwork, Gat, Gcn, Gin, Sage
from hoplane_variants.checkpoints import read_arguments, read_state
from hoplane_variants.data.labels import Labels
from hoplane_variants.errors import ModelError, brief
from hoplane_variants.lowering import lower
from hoplane_variants.settings import Settings
from hoplane_variants.torch_files import load_weights_only

_ASSUMED: dict[type[BasicNetwork], dict[str, Any]] = {
    Sage: {"aggr": "mean", "normalize": False},
    Gin: {"aggr": "add"},
    Gcn: {"normalize": True, "add_self_loops": None, "improved": False},
    Gat: {"negative_slope": 0.2, "add_self_loops": True},
}
_OTHER_ARGUMENTS = {
    "act_kwargs",
    "norm_kwargs",
    "aggr_kwargs",
    "dropout",
    "flow",
    "eps",
    "train_eps",
    "aggr",
    "cached",
    "v2",
    "fill_value",
}


@dataclass(frozen=True)
class UserModel:
    network: BasicNetwork
    notes: tuple[str, ...] = ()
    expected_logits: Array | None = None

    @classmethod
    def adopt(cls, model: Any, settings: Settings) -> Self:
        """Take a copy of a PyG model, refusing by name what the engine cannot run."""
        if conflict := {"arch", "hidden", "layers", "heads"} & settings.model_fields_set:
            raise ModelError(f"--{min(conflict)} comes from the model's weights; leave it out")
        for family in ADOPTABLE:
            if isinstance(model, family.model_class):
                break
        else:
            raise ModelError(
                f"the model must be PyG's GraphSAGE, GIN, GCN or GAT, not {type(model).__name__}"
            )
        if type(model).forward is not family.model_class.forward:
            raise ModelError(f"the engine cannot run {type(model).__name__}'s own forward()")
        fanouts = settings.fanouts(len(model.convs), sampled=False)
        network = family(
            copy.deepcopy(model).cpu().float().eval(), fanouts, model.out_channels == 1
        )
        for conv in network.model.convs if family is Gcn else ():
            conv.cached, conv._cached_edge_index, conv._cached_adj_t = False, None, None
        if not all(np.isfinite(tensor).all() for tensor in lower(network).weights.values()):
            raise ModelError("the model's weights hold NaN or infinity")
        return cls(network)

    @classmethod
    def load(
        cls, path: Path, arguments: str | None, check_logits: Path | None, settings: Settings
    ) -> Self:
        state, given = read_state(path), _parse_arguments(arguments)
        family, read = read_arguments(state)
        usual = {"act": "relu", "act_first": False, "norm": None, "jk": "last"} | _ASSUMED[family]
        assumed = {name: value for name, value in usual.items() if name not in read}
        if unknown := given.keys() - read.keys() - assumed.keys() - _OTHER_ARGUMENTS:
            raise ModelError(f"--model-args: {family.model_class.__name__} has no {min(unknown)!r}")
        try:
            model = family.model_class(**{"dropout": settings.dropout} | assumed | read | given)
        except Exception as error:  # each of PyG's resolvers raises its own
            raise ModelError(f"--model-args: PyG refuses them: {error}") from error
        adopted = cls.adopt(model, settings)  # first, so that what is unsupported is named
        try:
            adopted.network.model.load_state_dict(state)
        except RuntimeError as error:
            cause = " ".join(str(error).split()[:60])
            raise ModelError(
                f"{path} does not fit the model that --model-args describes: {cause}"
            ) from error
        notes = [f"Model    {family.model_class.__name__}, from its weights: {_show(read)}"]
        if unsaid := {name: value for name, value in assumed.items() if name not in given}:
            notes.append(
                f"Assumed  {_show(unsaid)}; --model-args changes them, --check-logits tests them"
            )
        expected = _read_logits(check_logits) if check_logits else None
        checked = cls.adopt(adopted.network.model, settings)
        return replace(checked, notes=tuple(notes), expected_logits=expected)

    def classes(self, labels: Labels | None) -> tuple[Label, ...]:
        """What the logits stand for: whole-number labels are positions, and others are sorted."""
        outputs = self.network.model.out_channels
        positions = tuple(range(max(outputs, 2)))
        if labels is None or (not labels.multilabel and set(labels.classes) <= set(positions)):
            return positions
        if len(labels.classes) != len(positions):
            raise ModelError(
                f"the model gives {outputs} logits, but the data has {len(labels.classes)} "
                f"classes: {brief(labels.classes)}"
            )
        return labels.classes


def _parse_arguments(text: str | None) -> dict[str, Any]:
    try:
        given = json.loads(text or "{}")
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise ModelError(
            f"""--model-args must be a JSON object such as '{{"act": "elu"}}', not {text!r}"""
        )
    return given


def _read_logits(path: Path) -> Array:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False).astype(np.float32)  # type: ignore[no-any-return]
        return np.asarray(load_weights_only(path, "a tensor").detach().float())
    except (ValueError, EOFError, AttributeError) as error:
        raise ModelError(f"--check-logits: {path} must hold one array or tensor") from error


def _show(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
