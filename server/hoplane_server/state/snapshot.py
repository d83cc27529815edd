"""Merges a log into a snapshot. As a program, it reads a `Job` from its input."""

import subprocess
import sys

from hoplane_engine.errors import HoplaneError, StateError
from hoplane_engine.live.changes import Changes, merge
from hoplane_engine.plan import Record
from hoplane_server.state.identity import Identity
from hoplane_server.state.log import Log, Page
from hoplane_server.state.store import Store


def merged(page: Page, after: int, directed: bool) -> Changes:
    is_complete = len(page.entries) == page.head - max(after, page.snapshot_version)
    if not is_complete or (after < page.snapshot_version and not page.snapshot):
        raise StateError("some of them are missing")
    spans = [page.snapshot, *page.entries] if page.snapshot else page.entries
    return merge(list(map(Changes.from_bytes, spans)), directed)


def take_snapshot(log: Log) -> None:
    """The last write of each node and edge stays, removals too, so any bundle can take it."""
    page = log.read(after=0)
    if (stored := page.identity) and page.entries:
        identity = Identity.model_validate_json(stored)
        snapshot = merged(page, identity.base_version, identity.directed)
        del page
        log.compact(stored, snapshot.version, snapshot.to_bytes())


class Job(Record):
    store: Store
    model: str

    def run_apart(self) -> None:
        """In a process of its own, which holds neither the server's GIL nor, later, its memory."""
        command = [sys.executable, "-P", "-m", __name__]
        subprocess.run(command, input=self.model_dump_json().encode(), check=False)


if __name__ == "__main__":
    job = Job.model_validate_json(sys.stdin.buffer.read())
    try:
        take_snapshot(job.store.log(job.model))
    except HoplaneError as error:
        sys.exit(f"No snapshot of {job.model} was taken: {error}")
