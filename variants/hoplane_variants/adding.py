"""Adds a variant that the user trained, on columns of their choice, to a bundle."""

import csv
import re
from pathlib import Path

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array
from hoplane_engine.backend import Backend
from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.backend import CpuBackend
from hoplane_engine.engine import Engine
from hoplane_engine.progress import SILENT, Progress
from hoplane_engine.schema import fold
from hoplane_engine.writer import BundleWriter
from hoplane_variants.as_given import AsGiven
from hoplane_variants.data.labels import Labels
from hoplane_variants.data.split import Split, stop_from_validation
from hoplane_variants.errors import DataError, ModelError, SettingsError, brief
from hoplane_variants.packing import calibrated, publish
from hoplane_variants.settings import Settings
from hoplane_variants.user_model import UserModel

_MEASURED = ("probe/", "validation/", "test/")


def add_variant(
    bundle: Bundle,
    model: UserModel,
    columns: Path,
    out: Path,
    settings: Settings,
    *,
    name: str | None = None,
    held_out: bool = False,
    device: Backend | None = None,
    progress: Progress = SILENT,
) -> Bundle:
    manifest, arrays = bundle.manifest, bundle.files.arrays
    y = arrays[layout.LABELS]
    split = _split_for_outside_model(bundle, held_out, progress)
    if manifest.own_split:
        manifest = manifest.model_copy(update={"stop_from_training": False})
    if model.classes(Labels(y, manifest.task.classes)) != manifest.task.classes:
        raise ModelError(
            f"the model must give one logit for each of {brief(manifest.task.classes)}"
        )
    names = manifest.inputs.feature_names
    features = read_columns(columns, names)
    name = name or f"{model.network.name}-added{len(features)}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise SettingsError(f"--name must be letters, digits, '.', '_' and '-', not {name!r}")
    if layout.weights_file(name) in manifest.files:
        raise SettingsError(f"the bundle has a variant {name} already; choose another --name")

    with BundleWriter(out) as writer:
        reads = brief([names[feature] for feature in features])
        progress.say("\n".join([*model.notes, f"Columns  {len(features):,}: {reads}"]))
        backend, adjacency = CpuBackend(), bundle.adjacency(layout.FULL)
        raw = arrays[layout.RAW_FEATURES]
        given = AsGiven.check(model, raw, manifest.inputs, features, adjacency, backend)
        if model.expected_logits is not None:
            given.compare(model.expected_logits, writer)
        for file, weights in bundle.files.weights.items():
            writer.put_weights(file, weights)
        for file, array in (arrays | split.files()).items():
            if not file.startswith(_MEASURED):
                writer.put_array(file, array)

        added = given.put(writer, name, settings.precision)
        engine = Engine(
            writer.draft(manifest.model_copy(update={"variants": tuple(added)})), backend
        )
        added = [calibrated(engine, variant, y, split)[0] for variant in added]
        extended = manifest.model_copy(update={"variants": (*manifest.variants, *added)})
        return publish(writer, extended, y, split, backend, device or backend, progress)


def read_columns(path: Path, names: list[str]) -> Array:
    """Features by name or position, in the model's order: one a line, or comma-separated."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text") from None
    by_name = {fold(name): index for index, name in enumerate(names)}
    if not any(map(str.isdigit, names)):  # else a number is a name, and never also a position
        by_name |= {str(index): index for index in range(len(names))}
    features = []
    for number, line in enumerate(lines, start=1):
        cells = (
            [line] if fold(line) in by_name else next(csv.reader([line], skipinitialspace=True), [])
        )
        for cell in filter(None, map(fold, cells)):
            if cell not in by_name:
                raise DataError(
                    f"{path}, line {number}: {cell[:80]!r} is none of the {len(names)} "
                    f"features, which are {brief(names)}"
                )
            features.append(by_name[cell])
    return np.array(features, np.int64)


def _split_for_outside_model(bundle: Bundle, held_out: bool, progress: Progress) -> Split:
    manifest, split = bundle.manifest, Split.from_files(bundle.files.arrays)
    if not len(split.val):
        raise DataError(f"{bundle.path} has no validation nodes to profile a variant on")
    if not (manifest.own_split or held_out):
        raise DataError(
            f"the build chose the validation nodes of {bundle.path}, so the model may have been "
            "trained on them, and its max_loss would be too low. Build with your own split; or "
            f"train on the rows in {layout.split_nodes('train')} alone, and pass --held-out"
        )
    if not (manifest.own_split and manifest.stop_from_training):
        return split
    # The model was trained on the early-stopping nodes, which would leave it overconfident.
    labels = Labels(bundle.files.arrays[layout.LABELS], manifest.task.classes)
    val, stop = map(np.sort, stop_from_validation(split.val, labels, np.random.default_rng(0)))
    if not len(stop):
        raise DataError(f"{bundle.path} has too few validation nodes to calibrate a variant on")
    progress.say(
        f"{len(stop):,} validation nodes now calibrate; the scores are on the other {len(val):,}"
    )
    return Split(np.sort(split.trained_on), stop, val, split.test)
