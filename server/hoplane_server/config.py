"""What every worker of a server is told. It imports little, so that the commands can read it."""

from dataclasses import dataclass, field
from pathlib import Path

from hoplane_engine.reuse.budget import DEFAULT_MEGABYTES


@dataclass(frozen=True)
class Config:
    """The options of `hoplane serve` that do not depend on who listens on the port."""

    state_dir: Path = Path("hoplane-state")
    redis_url: str | None = field(default=None, repr=False)
    redis_assume_durable: bool = False
    threads: int | None = None
    device: str = "auto"
    device_cache: int = 0
    reuse_mb: int = DEFAULT_MEGABYTES
    """0 turns reuse off."""
    bundle_dirs: tuple[Path, ...] = ()
    keys_file: Path | None = None
    no_auth: bool = False
    max_queue_ms: float = 1_000
    shadow_share: float = 0.05
    slo_ms: float = 50
    access_log: bool = False
