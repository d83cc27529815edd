"""`hoplane build` and `hoplane add`."""

import shlex
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from hoplane_cli.options import (
    BundlePath,
    CheckLogits,
    Device,
    Encoding,
    Fanout,
    ModelArgs,
    Precision,
)

if TYPE_CHECKING:
    from hoplane_engine.bundle import Bundle


def _columns(meaning: str) -> Any:
    return Option(metavar="COLUMNS", help=meaning)


def build(
    data: Annotated[
        str | None,
        Argument(
            metavar="[DATA]",
            help="graph.npz, graph.pt, pyg:NAME, ogb:NAME or an export; or give tables.",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The bundle's folder. [default: bundles/<the data's name>]")
    ] = None,
    data_root: Annotated[Path, Option(help="Where datasets are kept.")] = Path(
        "~/.cache/hoplane/datasets"
    ),
    nodes: Annotated[Path | None, Option(help="The node table: delimited text or Parquet.")] = None,
    edges: Annotated[Path | None, Option(help="The edge table.")] = None,
    features: Annotated[
        Path | None, Option(help="Features, in a table or .npy of their own.")
    ] = None,
    labels: Annotated[Path | None, Option(help="Labels, in a table or .npy of their own.")] = None,
    id_column: Annotated[str | None, _columns("The id, or `row` for the row number.")] = None,
    label_column: Annotated[str | None, _columns("The label; several for multi-label.")] = None,
    feature_columns: Annotated[
        str | None, _columns("Just these. Columns are names, positions from 0, or ranges: a,3,5-9.")
    ] = None,
    exclude_columns: Annotated[str | None, _columns("Not features.")] = None,
    categorical_columns: Annotated[str | None, _columns("Categories, even if numbers.")] = None,
    split_column: Annotated[str | None, _columns("Holds train, val or test.")] = None,
    time_column: Annotated[
        str | None, _columns("The oldest nodes train; implies --inductive.")
    ] = None,
    source_column: Annotated[str | None, _columns("Where an edge starts.")] = None,
    target_column: Annotated[str | None, _columns("Where an edge ends.")] = None,
    header: Annotated[Literal["yes", "no"] | None, Option(help="Whether files have one.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, Option(help="The decimal mark.")] = None,
    encoding: Encoding = None,
    null_values: Annotated[
        str | None, Option(help="Further texts that mean an empty cell.")
    ] = None,
    skip: Annotated[
        str | None,
        Option(help="Drop, not refuse: missing-ids, duplicate-ids, unknown-edges, unknown-ids."),
    ] = None,
    directed: Annotated[
        bool | None,
        Option(
            "--directed/--undirected",
            help="[default: tables are undirected; arrays keep their edges as given]",
            show_default=False,
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            help="`public`, the number of one of the data's splits, or training, validation and "
            "test shares. [default: the data's own, else 0.5,0.25,0.25]"
        ),
    ] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Training sees no validation or test node.")
    ] = False,
    model: Annotated[
        Path | None, Option(help="The state_dict of your own GraphSAGE, GIN, GCN or GAT.")
    ] = None,
    model_args: ModelArgs = None,
    check_logits: CheckLogits = None,
    arch: Annotated[
        str | None, Option(help="sage, gin, gcn, gat, appnp or resgcn. [default: sage]")
    ] = None,
    hidden: Annotated[int | None, Option(help="Hidden units a layer. [default: 256]")] = None,
    layers: Annotated[
        int | None, Option(help="Hops; in APPNP, the MLP's layers. [default: 2]")
    ] = None,
    heads: Annotated[int | None, Option(help="GAT's attention heads. [default: 4]")] = None,
    dropout: Annotated[float | None, Option(help="Of hidden units. [default: 0.5]")] = None,
    input_dropout: Annotated[float | None, Option(help="Of features. [default: 0]")] = None,
    learning_rate: Annotated[float | None, Option(help="Adam's. [default: 0.005]")] = None,
    weight_decay: Annotated[float | None, Option(help="Adam's. [default: 0.0005]")] = None,
    epochs: Annotated[int | None, Option(help="The most epochs to train. [default: 200]")] = None,
    seed: Annotated[int | None, Option(help="For the split and training. [default: 0]")] = None,
    fanout: Fanout = None,
    prune: Annotated[
        str | None, Option(help="Pruning factors, or `linear`. [default: 1,2,4,8]")
    ] = None,
    precision: Precision = None,
    psgnn: Annotated[
        str | None,
        Option(
            help="Graph and weight sparsities, as in 0.1:0.9,0.8:0.5, or `none`. "
            "[default: chosen from the graph's homophily]"
        ),
    ] = None,
    pruning_epochs: Annotated[
        int | None, Option(help="How long PSGNN prunes. [default: from the dense model's epochs]")
    ] = None,
    ranking: Annotated[
        str | None, Option(help="saliency, transwt, featmag, lasso or auto. [default: saliency]")
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            help="accuracy, micro-f1, macro-f1, roc-auc or average-precision. "
            "[default: chosen from the labels]"
        ),
    ] = None,
    positive_label: Annotated[
        str | None, Option(help="Of two classes. [default: the rarer]")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The probability that gives a label. [default: the best F1]")
    ] = None,
    graph_version: Annotated[
        int | None,
        Option(
            help="The data holds the updates up to this one. [default: an export's own, else 0]"
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Rank the features, train and profile the variants, and write a bundle."""
    given = dict(locals())
    from hoplane_cli.console import ConsoleProgress
    from hoplane_engine.devices import open_backend
    from hoplane_engine.writer import check_replaceable
    from hoplane_variants.errors import SettingsError
    from hoplane_variants.settings import Settings
    from hoplane_variants.tables.options import TableOptions

    settings = Settings.parse(**{name: given[name] for name in Settings.model_fields})
    table_options = {
        f.name: given[f.name] for f in fields(TableOptions) if given[f.name] is not None
    }
    if data and table_options:
        option = "--" + next(iter(table_options)).replace("_", "-")
        raise SettingsError(f"{option} is for tables, and cannot go with {data}")
    if not model and (model_args or check_logits):
        raise SettingsError("--model-args and --check-logits need --model")
    if (split_column and (split or time_column)) or (time_column and split and "," not in split):
        raise SettingsError("choose one split: --split, --split-column or --time-column")
    name = Path(data.rpartition(":")[2] if data else nodes or features or "graph").name
    out = out or Path("bundles", name.partition(".")[0].lower() or "graph")
    check_replaceable(out.resolve())
    backend = open_backend(device)

    progress = ConsoleProgress()
    with progress.task("Reading the data", 1):
        if data:
            from hoplane_variants.data.sources import load

            dataset = load(data, data_root.expanduser())
        else:
            from hoplane_variants.tables.graph import read_tables

            dataset = read_tables(TableOptions(**table_options), needs_labels=not model)

    from hoplane_variants.builder import build_bundle
    from hoplane_variants.user_model import UserModel

    master = UserModel.load(model, model_args, check_logits, settings) if model else None
    _announce(build_bundle(dataset, out, settings, progress, master, backend), out)


def add(
    bundle: BundlePath,
    model: Annotated[Path, Option(help="The state_dict of a GraphSAGE, GIN, GCN or GAT.")],
    columns: Annotated[
        Path, Option(help="The features that it reads, in order: names or positions, one a line.")
    ],
    out: Annotated[Path, Option(help="The extended bundle's folder; it may be BUNDLE.")],
    name: Annotated[str | None, Option(help="[default: as in sage-added40]")] = None,
    model_args: ModelArgs = None,
    check_logits: CheckLogits = None,
    fanout: Fanout = None,
    precision: Precision = None,
    held_out: Annotated[
        bool,
        Option(
            "--held-out", help="The model saw no label of the validation nodes that build chose."
        ),
    ] = False,
    device: Device = "auto",
) -> None:
    """Add and profile a variant that you trained on some of the columns."""
    from hoplane_cli.console import ConsoleProgress
    from hoplane_engine.bundle import Bundle
    from hoplane_engine.devices import open_backend
    from hoplane_variants.adding import add_variant
    from hoplane_variants.settings import Settings
    from hoplane_variants.user_model import UserModel

    settings = Settings.parse(fanout=fanout, precision=precision)
    original, variant = (
        Bundle.open(bundle),
        UserModel.load(model, model_args, check_logits, settings),
    )
    extended = add_variant(
        original,
        variant,
        columns,
        out,
        settings,
        name=name,
        held_out=held_out,
        device=open_backend(device),
        progress=ConsoleProgress(),
    )
    _announce(extended, out)


def _announce(bundle: "Bundle", out: Path) -> None:
    from hoplane_cli.console import ConsoleProgress
    from hoplane_cli.reporting import print_report
    from hoplane_profiler.report import stored_report

    print_report(stored_report(bundle))
    ConsoleProgress().say(f"Wrote the bundle. Serve it with: hoplane serve {shlex.quote(str(out))}")
