"""Compiles the kernels of the live graph before a request has to wait for them."""

from hoplane_engine.engine import Engine
from hoplane_engine.reuse.budget import Budget


def rehearse(engine: Engine) -> None:
    """Use new nodes, updates and reuse on a twin of `engine`, which is then thrown away."""
    twin, variants = (
        Engine(engine.bundle, engine.backend, Budget()),
        engine.bundle.manifest.variants,
    )
    features = twin.graph.features
    nodes = [{"id": "\0", "features": features.schema.merged(*features.read(0), {})}]
    # The narrowest, since a GPU's twin copies the table that it reads.
    for dense in [variant.name for variant in variants if not variant.sparsity][-1:]:
        twin.predict(["\0"], dense, new_nodes=nodes, new_edges=[("\0", "\0")])
        for _ in range(3):
            twin.update(upsert_nodes=nodes, add_edges=[("\0", "\0")])
            twin.predict(["\0"], dense)
