"""What a log says about the graph that it belongs to."""

import uuid
from typing import Self

import orjson

from hoplane_engine.errors import StateError
from hoplane_engine.manifest import Manifest
from hoplane_engine.plan import Record

FORMAT_VERSION = 1


class Identity(Record):
    format_version: int = FORMAT_VERSION
    log_id: str
    base_version: int
    """The log holds the updates after this one."""
    base_log_id: str | None
    """The log that those up to it came from, if they were exported."""
    directed: bool
    columns: tuple[tuple[str, str, int], ...]

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(
            log_id=uuid.uuid4().hex,
            base_version=manifest.graph_version,
            base_log_id=manifest.log_id,
            directed=manifest.directed,
            columns=tuple((c.name, c.kind, c.size) for c in manifest.inputs.columns),
        )


def check_fit(stored: bytes, head: int, manifest: Manifest) -> None:
    fields = orjson.loads(stored)
    if fields["format_version"] > FORMAT_VERSION:
        raise StateError(
            f"they have format {fields['format_version']}, and this Hoplane reads up to "
            f"{FORMAT_VERSION}. Upgrade Hoplane"
        )
    theirs, ours = Identity.model_validate(fields), Identity.of(manifest)
    if theirs.columns != ours.columns:
        odd = min(set(theirs.columns) ^ set(ours.columns), default=None)
        difference = f"such as {odd[0]!r}" if odd else "or another order"
        raise StateError(f"they have other feature columns than the bundle, {difference}")
    if theirs.directed != ours.directed:
        kind = "--directed" if theirs.directed else "--undirected"
        raise StateError(f"they need a bundle that was built {kind}")
    if not theirs.base_version <= ours.base_version <= head:
        raise StateError(
            f"they need a bundle of a graph version from {theirs.base_version} to {head}, "
            f"and this one's is {ours.base_version}"
        )
    expected = theirs.log_id if ours.base_version > theirs.base_version else theirs.base_log_id
    if expected and manifest.log_id not in (None, expected):
        raise StateError("the bundle was built from an export of other updates")
