"""Writing a bundle: beside its final name first, then renamed into place."""

import fcntl
import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

from hoplane_engine import layout
from hoplane_engine.arrays import Array
from hoplane_engine.bundle import Bundle, Files, read_manifest
from hoplane_engine.errors import BundleError
from hoplane_engine.graph import Adjacency
from hoplane_engine.hash_order import build_adjacency
from hoplane_engine.manifest import Manifest
from hoplane_engine.mapping import write_in_huge_pages
from hoplane_engine.plan import Weights


class BundleWriter:
    """A context in which to write a bundle. Unless `publish` succeeds, `out` stays as it was."""

    def __init__(self, out: Path) -> None:
        self._out = out.resolve()
        self.workspace = self._out.parent / f".{self._out.name}.build"
        """Files that others put here outlive a failed build, and go with a finished one."""
        self._staging, self._previous = self.workspace / "next", self.workspace / "previous"
        self.files = Files()

    def __enter__(self) -> Self:
        check_replaceable(self._out)
        self.workspace.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.workspace, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise BundleError(f"another build is writing {self._out}") from None
        self._tidy()  # after a build that was killed
        self._staging.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        self._tidy()
        with suppress(OSError):
            self.workspace.rmdir()
        os.close(self._lock)

    def put_array(self, name: str, array: Array) -> None:
        self.put_rows(name, array.shape, array.dtype, [array])

    def put_rows(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, chunks: Iterable[Array]
    ) -> None:
        """Write an array from consecutive chunks of rows, so that it is never whole in memory."""
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(head := io.BytesIO(), header)
        rows = (np.ascontiguousarray(chunk, dtype).reshape(-1).view(np.uint8) for chunk in chunks)
        with self._create(name) as file:
            write_in_huge_pages(file, chain([np.frombuffer(head.getvalue(), np.uint8)], rows))
        self.files.load(self._staging, name)

    def put_weights(self, name: str, weights: Weights) -> None:
        with self._create(name) as file:
            file.write(serialise(weights))
        self.files.load(self._staging, name)

    def put_adjacency(self, name: str, adjacency: Adjacency, directed: bool) -> None:
        """The nodes' keys must have been put."""
        indptr, indices = layout.adjacency_files(name)
        self.put_array(indptr, adjacency.indptr)
        self.put_array(indices, adjacency.indices)
        if directed:
            reverse = build_adjacency(
                adjacency.edge_index[::-1], self.files.arrays[layout.NODE_KEYS]
            )
            self.put_adjacency(layout.reverse(name), reverse, directed=False)

    def draft(self, manifest: Manifest) -> Bundle:
        """The bundle as written so far, for the engine to run."""
        return Bundle(self._staging, manifest.sealed(self.files.checksums), self.files)

    def publish(self, manifest: Manifest) -> Bundle:
        sealed = manifest.sealed(self.files.checksums)
        with self._create(layout.MANIFEST) as file:
            file.write(sealed.model_dump_json(indent=1).encode())
        for folder, _, _ in os.walk(self._staging):
            sync_folder(folder)
        check_replaceable(self._out)
        if self._out.exists():
            self._out.rename(self._previous)
        self._staging.rename(self._out)
        sync_folder(self._out.parent)
        shutil.rmtree(self.workspace)
        return Bundle(self._out, sealed, self.files)

    def _tidy(self) -> None:
        if self._previous.exists() and self._staging.exists() and not self._out.exists():
            self._previous.rename(self._out)
        for folder in (self._staging, self._previous):
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _create(self, name: str) -> Iterator[BinaryIO]:
        (self._staging / name).parent.mkdir(exist_ok=True)
        with (self._staging / name).open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


def serialise(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in weights.items()}
    return safetensors.numpy.save(contiguous, metadata)


def check_replaceable(out: Path) -> None:
    """Replacing a folder deletes it, so it must hold a bundle and nothing else."""
    if not out.exists():
        return
    if not out.is_dir():
        raise BundleError(f"{out} is a file; a bundle is a folder. Choose another --out")
    if out == Path.cwd():
        raise BundleError(f"{out} is the working folder. Give --out a folder of its own")
    if not any(out.iterdir()):
        return
    try:
        own = {layout.MANIFEST, layout.LATENCY, *read_manifest(out).files}
    except BundleError as error:
        raise BundleError(
            f"{out} is not empty, and holds no bundle that this Hoplane can replace. "
            "Remove it, or choose another --out"
        ) from error
    for path in out.rglob("*"):
        if not path.is_dir() and path.relative_to(out).as_posix() not in own:
            raise BundleError(
                f"replacing {out} would delete {path}, which is no part of the bundle. "
                "Move it, or choose another --out"
            )


def sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
