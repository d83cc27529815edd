"""A model that the user trained: read from its weights, and checked against the data."""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch

from hoplane_engine.arrays import Array
from hoplane_engine.task import Label
from hoplane_variants.architectures import ADOPTABLE
from hoplane_variants.architectures.basic import BasicNetwork, Gat, Gcn, Gin, Sage
from hoplane_variants.architectures.network import unsupported
from hoplane_variants.data.labels import Labels
from hoplane_variants.errors import ModelError
from hoplane_variants.lowering import lower
from hoplane_variants.settings import Settings
from hoplane_variants.tables.table import brief
from hoplane_variants.torch_files import load_weights_only

_ACCEPTED = "the state_dict of a torch_geometric.nn.models GraphSAGE, GIN, GCN or GAT"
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
        network = family(copy.deepcopy(model).cpu().float().eval(), fanouts)
        for conv in network.model.convs if family is Gcn else ():
            conv.cached, conv._cached_edge_index, conv._cached_adj_t = False, None, None
        if not all(np.isfinite(tensor).all() for tensor in lower(network).weights.values()):
            raise ModelError("the model's weights hold NaN or infinity")
        return cls(network)

    @classmethod
    def load(
        cls, path: Path, arguments: str | None, check_logits: Path | None, settings: Settings
    ) -> Self:
        state, given = _state_dict(path), _parse_arguments(arguments)
        family, read = _read_arguments(state)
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
        self.network.pads = outputs == 1
        positions = tuple(range(max(outputs, 2)))
        if labels is None or (not labels.multilabel and set(labels.classes) <= set(positions)):
            return positions
        if len(labels.classes) != len(positions):
            raise ModelError(
                f"the model gives {outputs} logits, but the data has {len(labels.classes)} "
                f"classes: {brief(labels.classes)}"
            )
        return labels.classes


def _state_dict(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".safetensors":
        try:
            saved: Any = safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise ModelError(f"cannot read {path}: {error}") from error
    else:
        saved = load_weights_only(path, "model.state_dict(), not the model")
    for key in ("state_dict", "model_state_dict", "model"):  # a training checkpoint
        saved = saved.get(key, saved) if isinstance(saved, Mapping) else saved
    if not isinstance(saved, Mapping) or not all(map(torch.is_tensor, saved.values())):
        raise ModelError(f"{path} is not {_ACCEPTED}")
    # torch.compile and DistributedDataParallel wrap a model without changing it.
    return {re.sub(r"^(_orig_mod\.|module\.)+", "", str(k)): v for k, v in saved.items()}


def _read_arguments(state: dict[str, Any]) -> tuple[type[BasicNetwork], dict[str, Any]]:
    if "convs.0.att" in state:
        raise unsupported("v2=True")
    for family in ADOPTABLE:
        if {f"convs.0.{family.signature}", f"convs.0.{family.first_weight}"} <= state.keys():
            break
    else:
        raise ModelError(f"the model must be {_ACCEPTED}, but its keys are {brief(list(state))}")
    weights: list[Any] = []
    while (weight := state.get(f"convs.{len(weights)}.{family.first_weight}")) is not None:
        weights.append(weight)
    head = state.get("lin.weight")
    if any(weight.ndim != 2 for weight in (*weights, *([] if head is None else [head]))):
        raise ModelError(f"the model must be {_ACCEPTED}, but its weights are not matrices")
    read = {
        "in_channels": weights[0].shape[1],
        "hidden_channels": weights[0].shape[0],
        "num_layers": len(weights),
        "out_channels": len(weights[-1] if head is None else head),
    }
    if family is Gat:
        read |= _attention_arguments(state, weights, head)
    norm_keys = " ".join(key for key in state if "norms." in key)
    for sign, norm in (
        ("weight", "layer_norm"),
        ("mean_scale", "graph_norm"),
        ("running_mean", "batch_norm"),
    ):
        read |= {"norm": norm} if sign in norm_keys else {}
    if head is None or head.shape[1] != read["hidden_channels"]:
        read["jk"] = None if head is None else "cat"
    if family is Sage:
        read["root_weight"] = "convs.0.lin_r.weight" in state
        read["bias"] = "convs.0.lin_l.bias" in state
        read["project"] = "convs.0.lin.weight" in state
    elif family is not Gin:
        read["bias"] = "convs.0.bias" in state
    return family, read


def _attention_arguments(state: dict[str, Any], weights: list[Any], head: Any) -> dict[str, Any]:
    """Heads are side by side or averaged, which shows in the width that the next product reads."""
    if state["convs.0.att_src"].ndim != 3:
        raise ModelError(f"the model must be {_ACCEPTED}, but its attention has the wrong shape")
    _, heads, head_width = state["convs.0.att_src"].shape
    reader = weights[1] if len(weights) > 1 else head
    read = {"heads": heads, "concat": reader is None or reader.shape[1] == heads * head_width}
    if not read["concat"]:
        read["hidden_channels"] = head_width
    bias = state.get(f"convs.{len(weights) - 1}.bias")
    if head is None and heads > 1 and bias is not None and len(bias) == len(weights[-1]):
        read["out_channels"] = None  # only then does the last layer keep its heads side by side
    elif head is None:
        read["out_channels"] = len(weights[-1]) // heads
    edges = state.get("convs.0.lin_edge.weight")
    edge_dim = None if edges is None else edges.shape[-1]
    return read | {"residual": "convs.0.res.weight" in state, "edge_dim": edge_dim}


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
