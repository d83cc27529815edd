"""Serving a user's model unchanged, on the feature values that it was trained on."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.backend import Backend
from hoplane_engine.graph import Adjacency
from hoplane_engine.manifest import Precision, Variant
from hoplane_engine.plan import logits_agree
from hoplane_engine.scaling import Scaling
from hoplane_engine.schema import Schema
from hoplane_engine.sweep import sweep
from hoplane_engine.writer import BundleWriter
from hoplane_variants.errors import ModelError, brief
from hoplane_variants.feature_tables import FeatureTable
from hoplane_variants.lowering import Lowered
from hoplane_variants.minibatch import Inputs
from hoplane_variants.packing import put_variants
from hoplane_variants.reference import lower_checked
from hoplane_variants.user_model import UserModel


@dataclass(frozen=True)
class AsGiven:
    """Each column is divided, and its weights multiplied, by a power of two.

    That changes no bit of an fp32 answer, and brings any column into fp16's range.
    """

    lowered: Lowered
    table: FeatureTable
    inputs: Inputs

    @classmethod
    def check(
        cls,
        model: UserModel,
        raw: Array,
        schema: Schema,
        features: Array,
        adjacency: Adjacency,
        backend: Backend,
    ) -> Self:
        names = schema.feature_names
        if len(features) != model.network.width:
            raise ModelError(
                f"the model reads {model.network.width} columns, but it is given "
                f"{len(features)}: {brief([names[feature] for feature in features])}"
            )
        largest = np.abs(schema.encode(raw)).max(axis=0)[features].astype(np.float64)
        if (unfit := ~(largest <= np.finfo(np.float32).max)).any():
            raise ModelError(
                f"column {names[features[unfit.argmax()]]!r} has empty cells, or values too large "
                "for fp32. Give the model the numbers that it was trained on"
            )
        scale = 2.0 ** np.frexp(largest)[1].clip(-60, 60)
        table = FeatureTable.make(raw, schema, Scaling.dividing(features, scale))
        inputs = Inputs(backend, table.values, len(features), adjacency)
        network = model.network.narrowed(np.arange(len(features)), scale)
        return cls(lower_checked(network, inputs), table, inputs)

    def compare(self, expected: Array, writer: BundleWriter) -> None:
        """Refuse unless every node gets the logits that the user's own code gave."""
        backend, table = self.inputs.backend, self.inputs.table
        layers = backend.load(self.lowered.layers(self.inputs.width), table, "fp32")
        n_id = np.arange(len(table), dtype=np.int32)
        chunks = sweep(backend, layers, table, self.inputs.adjacency, n_id, writer.workspace)
        actual = np.concatenate(list(chunks))
        if expected.size == len(actual) and actual.shape[1] == 2:
            actual, expected = actual[:, 1:], expected.reshape(-1, 1)
        if expected.shape != actual.shape:
            raise ModelError(
                f"--check-logits must have the shape {list(actual.shape)}, "
                f"not {list(expected.shape)}"
            )
        if not logits_agree(actual, expected, "fp32"):
            gaps = np.abs(actual - expected).max(axis=1)
            raise ModelError(
                f"--check-logits: the logits differ, by {gaps.max():.3g} at row {gaps.argmax()}. "
                "Check --model-args, that the logits came from model.eval() before any softmax, "
                "and the edges: their direction, and that a repeated edge counts once"
            )

    def put(
        self, writer: BundleWriter, name: str, precisions: Collection[Precision]
    ) -> list[Variant]:
        columns = np.arange(self.inputs.width)
        tables = {p: self.table.write(writer, f"given-{name}", columns, p) for p in precisions}
        return put_variants(writer, name, self.lowered, len(columns), tables)
