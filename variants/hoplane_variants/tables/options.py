"""What the user says about their tables. None leaves a thing to be worked out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hoplane_variants.errors import SettingsError

SKIPS = ("missing-ids", "duplicate-ids", "unknown-edges", "unknown-ids")


@dataclass(frozen=True)
class TableOptions:
    nodes: Path | None = None
    edges: Path | None = None
    features: Path | None = None
    labels: Path | None = None
    id_column: str | None = None
    label_column: str | None = None
    feature_columns: str | None = None
    exclude_columns: str | None = None
    categorical_columns: str | None = None
    split_column: str | None = None
    time_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    header: Literal["yes", "no"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    null_values: str | None = None
    skip: str | None = None

    def __post_init__(self) -> None:
        if unknown := set(listed(self.skip)) - set(SKIPS):
            raise SettingsError(f"--skip takes {', '.join(SKIPS)}, not {min(unknown)!r}")

    @property
    def nulls(self) -> list[str]:
        return ["", r"\N", *listed(self.null_values)]

    @property
    def column_names(self) -> list[str]:
        """Every column that the user named."""
        specs = (spec for option, spec in vars(self).items() if "_column" in option)
        return [name for spec in specs for name in listed(spec)]

    def skips(self, kind: str) -> bool:
        return kind in listed(self.skip)


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []
