"""Finished models, kept on disk so that an interrupted build can resume."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import safetensors

from hoplane_engine.arrays import Array
from hoplane_engine.plan import Plan
from hoplane_engine.writer import serialise
from hoplane_variants.lowering import Lowered
from hoplane_variants.training import Outcome

_EXTRA = "extra."


class Fit(NamedTuple):
    lowered: Lowered
    outcome: Outcome
    extras: dict[str, Array]
    """What else the training made: for PSGNN, its graph."""


def write_fit(path: Path, fit: Fit) -> None:
    notes = {"plan": fit.lowered.plan.model_dump_json(), "outcome": json.dumps(fit.outcome)}
    extras = {_EXTRA + name: array for name, array in fit.extras.items()}
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(serialise(fit.lowered.weights | extras, notes))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_fit(path: Path) -> Fit | None:
    try:
        with safetensors.safe_open(path, "np") as file:
            notes = file.metadata()
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    extras = {k.removeprefix(_EXTRA): arrays.pop(k) for k in list(arrays) if k.startswith(_EXTRA)}
    lowered = Lowered(Plan.model_validate_json(notes["plan"]), arrays)
    return Fit(lowered, Outcome(*json.loads(notes["outcome"])), extras)
