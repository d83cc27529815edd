"""What columns and cells are usually called."""

import re

from hoplane_engine.schema import fold

IDS = ("id", "nodeid", "node", "nid", "nodeidx")
LABELS = ("label", "labels", "class", "y", "target", "classlabel")
SOURCES = ("source", "src", "from", "start", "head", "u", "node1", "id1")
TARGETS = ("target", "dst", "dest", "destination", "to", "end", "tail", "v", "node2", "id2")
SPLITS = ("split", "partition", "subset")
TOTALS = ("total", "totals", "grand total", "sum")
NOT_A_NUMBER = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none")

PARTS = {
    **dict.fromkeys(("train", "training"), "train_mask"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val_mask"),
    **dict.fromkeys(("test", "testing"), "test_mask"),
}


def words(name: str) -> list[str]:
    """`sourceNodeId`, `source_node_id` and `SOURCE NODE ID` have the same words."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def is_one_of(name: str, usual: tuple[str, ...]) -> bool:
    return "".join(words(name)) in usual


def is_endpoint(name: str, usual: tuple[str, ...]) -> bool:
    joined = "".join(words(name))
    return re.sub(r"(node)?(id|idx|index)?$", "", joined) in usual or joined in usual


def is_id(name: str) -> bool:
    return is_one_of(name, IDS) or words(name)[-1:] in (["id"], ["uuid"], ["guid"])


def is_frame_index(name: str) -> bool:
    """The row index that pandas and R write beside the data."""
    return name in ("", "Unnamed: 0", "__index_level_0__")


def mask_named(name: str) -> str | None:
    """`train_mask`, `is_train` and `train` all mark the training nodes."""
    core = [word for word in words(name) if word not in ("is", "mask")]
    return PARTS.get(core[0]) if len(core) == 1 else None


def is_usual(name: str) -> bool:
    has_role = is_one_of(name, IDS + LABELS + SPLITS) or is_endpoint(name, SOURCES + TARGETS)
    return len(name) > 2 and (has_role or is_id(name)) or fold(name) == "id"  # noqa: RUF021
