"""PyG's models, each described once as steps. Training and lowering both follow the steps."""

from hoplane_variants.architectures.basic import BasicNetwork, Gat, Gcn, Gin, Sage
from hoplane_variants.architectures.deep import Appnp, ResGcn
from hoplane_variants.architectures.network import Network
from hoplane_variants.settings import Settings

ADOPTABLE: tuple[type[BasicNetwork], ...] = (Sage, Gin, Gat, Gcn)
"""Those that `--model` takes."""
_FAMILIES: tuple[type[Network], ...] = (*ADOPTABLE, Appnp, ResGcn)
ARCHITECTURES = {family.name: family for family in _FAMILIES}


def create(settings: Settings, columns: int, classes: int) -> Network:
    return ARCHITECTURES[settings.arch].create(settings, columns, classes)
