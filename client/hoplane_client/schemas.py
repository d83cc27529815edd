"""What travels between the SDK and the server. Answers may gain fields; requests may not."""

from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr, with_config
from typing_extensions import TypedDict

TOLERANCE_HEADER = "X-Accuracy-Tolerance"
VARIANT_HEADER = "X-Variant"
MIN_VERSION_HEADER = "X-Min-Graph-Version"
DEADLINE_HEADER = "X-Deadline-Ms"
PREFER_HEADER = "X-Prefer"
KEY_HEADER = "Idempotency-Key"
REQUEST_ID_HEADER = "X-Request-Id"

MAX_NODES = 10_000
MAX_BODY_BYTES = 1 << 20
MAX_NEW_NODES = 1_000
MAX_EDGES = 100_000
MAX_UPDATE_BYTES = 16 << 20
MAX_KEY_LENGTH = 255

NodeId: TypeAlias = StrictInt | StrictStr
Label: TypeAlias = StrictInt | StrictStr
Output: TypeAlias = Literal["probabilities", "logits", "embeddings"]
Tier: TypeAlias = Literal["exact", "high", "balanced", "fast", "fastest"]


def _at_most(count: int, *example: object) -> Any:
    return Field(max_length=count, fail_fast=True, default_factory=list, examples=[list(example)])


@with_config(ConfigDict(extra="forbid"))
class Node(TypedDict):
    id: NodeId
    features: list[Any] | dict[str, Any]
    """Raw and full width, or by column name. By name, they are laid over a stored node's."""


@with_config(ConfigDict(extra="forbid"))
class NewNode(Node):
    neighbors: NotRequired[Annotated[list[NodeId], Field(fail_fast=True)]]
    """In a directed graph, the sources of edges into the node."""


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: Annotated[list[NodeId], Field(max_length=MAX_NODES, fail_fast=True, examples=[[17, 42]])]
    outputs: Annotated[list[Output], Field(fail_fast=True, default_factory=list, examples=[[]])]
    new_nodes: Annotated[list[NewNode], _at_most(MAX_NEW_NODES)]
    new_edges: Annotated[list[tuple[NodeId, NodeId]], _at_most(MAX_EDGES)]


class UpdateRequest(BaseModel):
    """Applied in this order, all or nothing."""

    model_config = ConfigDict(extra="forbid")

    upsert_nodes: Annotated[list[Node], _at_most(MAX_NODES)]
    add_edges: Annotated[list[tuple[NodeId, NodeId]], _at_most(MAX_EDGES, [17, 42])]
    remove_edges: Annotated[list[tuple[NodeId, NodeId]], _at_most(MAX_EDGES)]
    remove_nodes: Annotated[list[NodeId], _at_most(MAX_NODES)]


class UpdateResult(BaseModel):
    """The last three count only what changed the graph."""

    graph_version: int
    upserted_nodes: int
    added_edges: int
    removed_edges: int
    removed_nodes: int


class FeedbackRequest(BaseModel):
    """True labels. A node's latest wins."""

    model_config = ConfigDict(extra="forbid")

    nodes: Annotated[list[NodeId], Field(max_length=MAX_NODES, fail_fast=True, examples=[[17, 42]])]
    labels: Annotated[
        list[Label | Annotated[list[Label], Field(fail_fast=True)]],
        Field(max_length=MAX_NODES, fail_fast=True, examples=[[0, 1]]),
    ]
    representative: StrictBool = False
    """Whether they are a fair sample of the traffic, repeats included. Only then do they route."""


class FeedbackResult(BaseModel):
    labelled_nodes: int
    representative: bool


class RolloutRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    bundle: Annotated[StrictStr, Field(min_length=1, max_length=4_096, examples=["bundles/march"])]
    """A folder on the server."""


class RolloutResult(BaseModel):
    bundle: str
    bundle_id: str
    previous_bundle: str
    """Send it to roll back."""
    previous_bundle_id: str


class Answer(BaseModel):
    """Rows follow the request's nodes, repeats included. `classes` gives the column order."""

    labels: list[Label | list[Label]]
    """One label for each node or, from a multi-label model, a list."""
    variant: str
    reference: str
    max_loss: float
    bundle_id: str
    graph_version: int
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    logits: list[list[float]] | None = None
    embeddings: list[list[float]] | None = None


class LiveReport(BaseModel):
    """What this server has seen of a variant. Its max_loss is `certified_loss` + `rise`."""

    certified_loss: float
    rise: float
    disagreement: float | None
    shadowed_nodes: int
    labelled_nodes: int
    latency_ms: dict[int, float]


class VariantReport(BaseModel):
    """Scores and losses are in points, 0 to 100. `latency_ms` is by batch size."""

    model_config = ConfigDict(extra="allow")

    name: str
    columns: int
    bytes_per_node: int
    size_bytes: int
    val_score: float | None
    test_score: float | None
    max_loss: float
    graph_sparsity: float
    weight_sparsity: float
    flops: int
    latency_ms: dict[int, float]
    live: LiveReport


class ModelSummary(BaseModel):
    name: str
    bundle_id: str
    graph_version: int
    metric: str
    reference: str


class ModelReport(ModelSummary):
    model_config = ConfigDict(extra="allow")

    classes: list[Label]
    multilabel: bool
    positive_label: Label | None
    thresholds: list[float]
    nodes: int
    tiers: dict[str, str]
    tiers_by_size: dict[int, dict[str, str]]
    variants: list[VariantReport]


class ModelList(BaseModel):
    models: list[ModelSummary]


class ErrorDetail(BaseModel):
    code: str
    message: str


class ErrorBody(BaseModel):
    error: ErrorDetail
