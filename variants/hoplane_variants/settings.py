"""The options of a build, checked before any work starts."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from hoplane_engine.manifest import Precision
from hoplane_engine.plan import Record
from hoplane_engine.task import Metric
from hoplane_variants.errors import SettingsError

Architecture: TypeAlias = Literal["sage", "gin", "gcn", "gat", "appnp", "resgcn"]
Shares: TypeAlias = tuple[float, float, float]
SplitChoice: TypeAlias = Shares | NonNegativeInt | Literal["public"] | None
_Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]

DEEP = 4
"""From this many hops, a node reads much of the graph."""

_DEFAULT_FANOUT = (25, 10)
_APPNP_HOPS = 10


class Sparsities(NamedTuple):
    graph: _Share
    weights: _Share


def _comma_separated(value: Any) -> Any:
    if isinstance(value, str) and value not in ("all", "linear", "none"):
        return [part.strip() for part in value.split(",")]
    return value


def _colon_separated(value: Any) -> Any:
    return value.split(":") if isinstance(value, str) else value


def _split_choice(value: Any) -> Any:
    return _comma_separated(value) if isinstance(value, str) and "," in value else value


_Distinct = AfterValidator(lambda values: tuple(sorted(set(values), reverse=True)))
_Listed = BeforeValidator(_comma_separated)
_Factors: TypeAlias = Annotated[
    tuple[Annotated[float, Field(ge=1, le=100_000)], ...], Field(min_length=1)
]
_Pairs: TypeAlias = tuple[Annotated[Sparsities, BeforeValidator(_colon_separated)], ...]
_Fanout: TypeAlias = tuple[Annotated[int, Field(ge=1, lt=2**31)], ...]


class Settings(Record):
    """Each field's description completes the sentence "--field must be ..."."""

    arch: Architecture = Field("sage", description=f"one of {', '.join(get_args(Architecture))}")
    hidden: int = Field(256, ge=1, le=8192, description="from 1 to 8192")
    layers: int = Field(2, ge=1, le=64, description="from 1 to 64")
    heads: int | None = Field(None, ge=1, le=64, description="from 1 to 64")
    dropout: _Share = Field(0.5, description="at least 0 and below 1")
    input_dropout: _Share = Field(0, description="at least 0 and below 1")
    learning_rate: float = Field(0.005, gt=0, description="above 0")
    weight_decay: float = Field(5e-4, ge=0, description="0 or more")
    epochs: int = Field(200, ge=1, description="at least 1")
    seed: int = Field(0, ge=0, lt=2**63, description="a whole number from 0 to 2^63 - 1")
    fanout: Annotated[_Fanout | Literal["all"] | None, _Listed] = Field(
        None, description="`all`, or a positive whole number for each layer, as in 25,10"
    )
    prune: Annotated[_Factors | Literal["linear"], _Listed] = Field(
        (1, 2, 4, 8), description="`linear`, or factors from 1 to 100000, as in 1,2,4,8"
    )
    precision: Annotated[tuple[Precision, ...], _Listed, _Distinct] = Field(
        ("fp32", "fp16"), min_length=1, description="fp32, fp16 or fp32,fp16"
    )
    psgnn: Annotated[_Pairs | Literal["none"] | None, _Listed] = Field(
        None,
        description="`none`, or pairs of graph and weight sparsity, each at least 0 and below 1, "
        "as in 0.1:0.9,0.8:0.5",
    )
    pruning_epochs: int | None = Field(None, ge=1, description="at least 1")
    split: Annotated[SplitChoice, BeforeValidator(_split_choice)] = Field(
        None, description="`public`, a split's number, or three shares, as in 0.5,0.25,0.25"
    )
    directed: bool | None = Field(None, description="true or false")
    inductive: bool = Field(False, description="true or false")
    ranking: Literal["saliency", "transwt", "featmag", "lasso", "auto"] = Field(
        "saliency", description="saliency, transwt, featmag, lasso or auto"
    )
    metric: Metric | None = Field(None, description=", ".join(get_args(Metric)))
    positive_label: str | int | None = Field(None, description="one of the two classes")
    threshold: float | None = Field(None, gt=0, lt=1, description="a probability between 0 and 1")
    graph_version: int | None = Field(None, ge=0, lt=2**53, description="a whole number from 0 up")

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Take values as typed on a command line, or as Python values. None is the default."""
        try:
            return cls.model_validate({k: v for k, v in options.items() if v is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            if name not in cls.model_fields:
                raise SettingsError(f"there is no option {name!r}") from None
            expected = cls.model_fields[name].description
            option = "--" + name.replace("_", "-")
            raise SettingsError(f"{option} must be {expected}, not {options[name]!r}") from None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if isinstance(self.split, tuple):
            train, val, test = self.split
            if (
                min(train, val) <= 0
                or test < 0
                or not math.isclose(train + val + test, 1, abs_tol=0.011)
            ):
                raise SettingsError(
                    "--split needs training and validation shares above 0, and a sum of 1"
                )
        if (self.pruning_epochs or 0) > self.epochs:
            raise SettingsError(
                f"--pruning-epochs must be at most --epochs, which is {self.epochs}"
            )
        if self.pruning_epochs and self.psgnn == "none":
            raise SettingsError("--pruning-epochs cannot go with --psgnn none")
        if self.heads and (self.arch != "gat" or self.hidden % self.heads):
            raise SettingsError("--heads needs --arch gat, and must divide --hidden")
        return self

    @property
    def own_fanouts(self) -> tuple[int | None, ...]:
        """Those of a model that Hoplane makes."""
        return self.fanouts(_APPNP_HOPS if self.arch == "appnp" else self.layers, sampled=True)

    def fanouts(self, layers: int, sampled: bool) -> tuple[int | None, ...]:
        """The first layer's first: the reverse of --fanout. `sampled` chooses the default."""
        if self.fanout == "all" or (self.fanout is None and (layers >= DEEP or not sampled)):
            return (None,) * layers
        last, earlier = _DEFAULT_FANOUT
        listed = (last, *[earlier] * (layers - 1)) if self.fanout is None else self.fanout
        if len(listed) != layers:
            raise SettingsError(f"--fanout needs one number for each of the {layers} hops")
        return listed[::-1]

    def widths(self, columns: int) -> dict[str, int]:
        """How many columns each pruning level keeps, widest first. Equal widths are one level."""
        if self.prune == "linear":
            levels = [("1x", columns)] + [
                (f"{p}pct", columns * p // 100) for p in range(90, 0, -10)
            ]
        else:
            levels = [(f"{factor:g}x", int(columns / factor)) for factor in sorted(self.prune)]
        names: dict[int, str] = {}
        for name, width in dict(levels).items():
            names.setdefault(max(width, 1), name)
        return {name: width for width, name in names.items()}
