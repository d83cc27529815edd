"""The names of a bundle's files."""

MANIFEST = "manifest.json"
LATENCY = "latency.json"
"""The one file that may be replaced, since it describes a machine and not the model."""

NODE_KEYS = "ids/keys.npy"
FULL = "full"
"""The adjacency of the graph's own edges."""

PROBE_NODES = "probe/nodes.npy"


def probe_logits(variant: str) -> str:
    return f"probe/{variant}.npy"


def adjacency_files(name: str) -> tuple[str, str]:
    return f"adjacency/{name}.indptr.npy", f"adjacency/{name}.indices.npy"


def reverse(adjacency: str) -> str:
    """The same edges by source, which only a directed graph needs."""
    return f"{adjacency}.reverse"


def edge_predictions(adjacency: str) -> str:
    return f"adjacency/{adjacency}.predictions.npy"


def weights_file(model: str) -> str:
    return f"weights/{model}.safetensors"


def table_scaling(table: str) -> str:
    return table.removesuffix(".npy") + ".scaling.npy"


# What the build was given, for commands that extend a bundle.
RAW_FEATURES = "source/x.npy"
LABELS = "source/y.npy"


def split_nodes(part: str) -> str:
    return f"source/{part}.npy"
