"""Opening a bundle: every file is checked before anything reads it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Self

import safetensors.numpy
import xxhash
from pydantic import ValidationError

from hoplane_engine import layout
from hoplane_engine.arrays import Array
from hoplane_engine.errors import BundleError
from hoplane_engine.graph import Adjacency, GraphView
from hoplane_engine.manifest import FORMAT_VERSION, Manifest, Variant, identify
from hoplane_engine.mapping import array_in, map_file, release
from hoplane_engine.plan import Weights
from hoplane_engine.scaling import Scaling


@dataclass
class Files:
    """A bundle's files by name. Arrays are memory-mapped, so that workers share them."""

    arrays: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Weights] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)

    def load(self, folder: Path, name: str) -> None:
        """Checksum the very bytes that are served: the path may be replaced meanwhile."""
        if name.endswith(".safetensors"):
            content = (folder / name).read_bytes()
            self.weights[name] = safetensors.numpy.load(content)
            self.checksums[name] = xxhash.xxh3_128_hexdigest(content)
            return
        with (folder / name).open("rb") as file:
            mapping = map_file(file)
        self.arrays[name] = array_in(mapping)
        self.checksums[name] = xxhash.xxh3_128_hexdigest(mapping)
        release(self.arrays[name])


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    files: Files

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = Path(path)
        manifest = read_manifest(folder)
        files = Files()
        for name, checksum in manifest.files.items():
            with damage_in(folder, name):
                files.load(folder, name)
                if files.checksums[name] != checksum:
                    raise ValueError("its checksum does not match the manifest")
        return cls(folder, manifest, files)

    def scaling(self, variant: Variant) -> Scaling:
        """How features become the columns that `variant` reads."""
        stored = self.files.arrays[layout.table_scaling(variant.table)]
        return Scaling.from_array(stored[:, : variant.columns])

    def adjacency(self, name: str) -> Adjacency:
        return Adjacency(*(self.files.arrays[file] for file in layout.adjacency_files(name)))

    def graph(self) -> GraphView:
        arrays, variants = self.files.arrays, self.manifest.variants
        with damage_in(self.path, "the graph"):
            return GraphView(
                version=self.manifest.graph_version,
                num_nodes=self.manifest.num_nodes,
                tables={variant.table: arrays[variant.table] for variant in variants},
                adjacencies={
                    name: self.adjacency(name)
                    for name in {layout.FULL, *(variant.adjacency for variant in variants)}
                },
            )


def read_manifest(folder: Path) -> Manifest:
    if not (folder / layout.MANIFEST).is_file():
        cause = f"it has no {layout.MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise BundleError(f"{folder} is not a bundle: {cause}. `hoplane build` makes one")
    with damage_in(folder, layout.MANIFEST):
        fields = json.loads((folder / layout.MANIFEST).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{folder} has bundle format {fields['format_version']}, and this Hoplane reads "
                f"up to {FORMAT_VERSION}. Upgrade Hoplane"
            )
        if fields["bundle_id"] != identify(fields):
            raise ValueError("it was changed after the build")
        return Manifest.model_validate(fields)


@contextmanager
def damage_in(folder: Path, part: str) -> Iterator[None]:
    """Report whatever a parser raises on `part` as damage to the bundle."""
    try:
        yield
    except PermissionError as error:
        raise BundleError(f"cannot read {part} of the bundle {folder}: {error.strerror}") from error
    except (
        OSError, EOFError, ValueError, LookupError, TypeError, SyntaxError, TokenError,
        RecursionError, safetensors.SafetensorError,
    ) as error:  # fmt: skip
        raise BundleError(
            f"the bundle {folder} is damaged at {part}: {_cause(error)}. "
            "Copy it again, or rebuild it"
        ) from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
