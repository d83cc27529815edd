"""A PyG model's saved weights, and the constructor's arguments that they show."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from hoplane_variants.architectures import ADOPTABLE
from hoplane_variants.architectures.basic import BasicNetwork, Gat, Gin, Sage
from hoplane_variants.architectures.network import unsupported
from hoplane_variants.errors import ModelError, brief
from hoplane_variants.torch_files import load_weights_only

_ACCEPTED = "the state_dict of a torch_geometric.nn.models GraphSAGE, GIN, GCN or GAT"


def read_state(path: Path) -> dict[str, Any]:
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


def read_arguments(state: dict[str, Any]) -> tuple[type[BasicNetwork], dict[str, Any]]:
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
