"""What a bundle says about itself."""

import json
from typing import Annotated, Literal, Self, TypeAlias

import xxhash
from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from hoplane_engine.plan import Arithmetic, Plan, Record
from hoplane_engine.schema import Schema
from hoplane_engine.task import Calibration, Task

FORMAT_VERSION = 1

Precision: TypeAlias = Literal["fp32", "fp16"]
FileName: TypeAlias = Annotated[str, Field(pattern=r"^[\w-]+/[\w-][\w.-]*\.(npy|safetensors)$")]

ITEM_BYTES: dict[Precision, int] = {"fp32": 4, "fp16": 2}


class Sparsity(Record):
    """The shares of edges and weights that PSGNN removed, and the rule that it kept edges by."""

    graph: float
    weights: float
    predictions: FileName
    cutoff: float
    """No kept edge has a greater distance between its two ends' predictions."""


class Variant(Record):
    """A plan, and the weights, feature columns and edges that it runs on."""

    name: str
    precision: Precision
    arithmetic: Arithmetic
    table: FileName
    columns: PositiveInt
    """The variant reads this prefix of each row of its table."""
    adjacency: str
    weights: FileName
    plan: Plan
    calibration: Calibration = Calibration()
    sparsity: Sparsity | None = None

    @property
    def bytes_per_node(self) -> int:
        return self.columns * ITEM_BYTES[self.precision]


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    bundle_id: str = ""
    """A checksum of everything else here, and so of every file."""
    num_nodes: PositiveInt
    num_edges: NonNegativeInt
    directed: bool
    graph_version: NonNegativeInt = 0
    log_id: str | None = None
    """The log whose updates the graph holds, if it came from an export."""
    inputs: Schema
    task: Task
    reference: str | None = None
    """The user's own model. Without one, validation picks the reference."""
    own_split: bool
    """Whether the user chose the validation nodes, and so can have kept a model off them."""
    stop_from_training: bool
    """Whether the early-stopping nodes were among the data's training nodes."""
    variants: Annotated[tuple[Variant, ...], Field(min_length=1)]
    build: dict[str, JsonValue]
    """The settings of the build, for the record."""
    files: dict[FileName, str] = Field(default_factory=dict)
    """Each file's XXH3-128 checksum."""

    def sealed(self, files: dict[str, str]) -> Self:
        listed = self.model_copy(update={"files": dict(sorted(files.items()))})
        return listed.model_copy(update={"bundle_id": identify(listed.model_dump(mode="json"))})


def identify(manifest: dict[str, JsonValue]) -> str:
    """Hash the JSON as it was written, so that fields added by later releases change no id."""
    return xxhash.xxh3_64_hexdigest(
        json.dumps(manifest | {"bundle_id": ""}, sort_keys=True).encode()
    )
