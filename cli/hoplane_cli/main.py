"""The commands. Each imports what it needs only when it runs, so that --help is quick."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hoplane_engine.errors import HoplaneError

app = typer.Typer(
    help="Serve a GNN from the fastest variant within each request's accuracy tolerance.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that `build` wrote.")]
Threads = Annotated[
    int | None,
    Option(
        min=1,
        max=1024,
        envvar="HOPLANE_THREADS",
        help="Threads for each worker. [default: the cores, shared among the workers]",
    ),
]


@app.command()
def build(
    data: Annotated[str, Argument(metavar="DATA", help="graph.npz, or pyg:NAME.")],
    out: Annotated[
        Path | None, Option(help="The bundle's folder. [default: bundles/<the data's name>]")
    ] = None,
    data_root: Annotated[Path, Option(help="Where PyG keeps its datasets.")] = Path(
        "~/.cache/hoplane/datasets"
    ),
    arch: Annotated[str | None, Option(help="sage or gin. [default: sage]")] = None,
    hidden: Annotated[int | None, Option(help="Hidden units a layer. [default: 256]")] = None,
    layers: Annotated[int | None, Option(help="Hops. [default: 2]")] = None,
    epochs: Annotated[int | None, Option(help="The most epochs to train. [default: 200]")] = None,
    seed: Annotated[int | None, Option(help="For the split and training. [default: 0]")] = None,
    fanout: Annotated[
        str | None,
        Option(help="Neighbours sampled, the last layer first, or `all`. [default: 25,10]"),
    ] = None,
    prune: Annotated[
        str | None, Option(help="Pruning factors, or `linear`. [default: 1,2,4,8]")
    ] = None,
    precision: Annotated[str | None, Option(help="[default: fp32,fp16]")] = None,
    split: Annotated[
        str | None,
        Option(
            help="`public`, the number of one of the data's splits, or training, validation and "
            "test shares. [default: the data's own, else 0.5,0.25,0.25]"
        ),
    ] = None,
    directed: Annotated[
        bool | None,
        Option(
            "--directed/--undirected",
            help="--undirected adds each edge's reverse. [default: as given]",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Rank the features, train and profile the variants, and write a bundle."""
    options = dict(locals())
    from hoplane_cli.console import ConsoleProgress
    from hoplane_cli.reporting import load_report, print_report
    from hoplane_variants.settings import Settings

    settings = Settings.parse(**{name: options[name] for name in Settings.model_fields})

    from hoplane_variants.builder import build_bundle
    from hoplane_variants.data.sources import load

    out = out or Path("bundles", Path(data.rpartition(":")[2]).stem.lower())
    progress = ConsoleProgress()
    bundle = build_bundle(load(data, data_root.expanduser()), out, settings, progress)
    print_report(load_report(bundle))
    progress.say(f"Wrote the bundle. Serve it with: hoplane serve {shlex.quote(str(out))}")


@app.command()
def profile(bundle: BundlePath, threads: Threads = None) -> None:
    """Measure latency again on this hardware, and store it with the bundle."""
    from hoplane_cli.console import ConsoleProgress
    from hoplane_cli.reporting import print_report
    from hoplane_engine.engine import Engine
    from hoplane_profiler.latency import measure
    from hoplane_profiler.report import make_report

    engine = Engine.open(bundle, threads=threads)
    latency = measure(engine, ConsoleProgress())
    print_report(make_report(engine.bundle, latency))
    latency.write(engine.bundle)


@app.command()
def report(
    bundle: BundlePath,
    as_json: Annotated[bool, Option("--json", help="Print JSON, not tables.")] = False,
) -> None:
    """Show the variants and the tiers."""
    from hoplane_cli.reporting import load_report, print_json, print_report
    from hoplane_engine.bundle import Bundle

    (print_json if as_json else print_report)(load_report(Bundle.open(bundle)))


@app.command()
def serve(
    bundles: Annotated[
        list[str],
        Argument(metavar="[NAME=]BUNDLE...", help="A model's name defaults to its folder's."),
    ],
    host: Annotated[str, Option(envvar="HOPLANE_HOST")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, envvar="HOPLANE_PORT")] = 8000,
    workers: Annotated[
        int, Option(min=1, max=1024, envvar="HOPLANE_WORKERS", help="Processes.")
    ] = 1,
    threads: Threads = None,
    no_auth: Annotated[
        bool,
        Option("--no-auth", envvar="HOPLANE_NO_AUTH", help="Allow a host other than loopback."),
    ] = False,
) -> None:
    """Serve bundles over HTTP."""
    from hoplane_cli.console import ConsoleProgress
    from hoplane_server import launch

    launch.serve(
        bundles,
        host=host,
        port=port,
        workers=workers,
        threads=threads,
        no_auth=no_auth,
        progress=ConsoleProgress(),
    )


@app.command()
def demo(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="[default: 8000, or any free port]")
    ] = None,
    stop: Annotated[bool, Option("--exit", help="Stop after the table.")] = False,
) -> None:
    """Build and serve a synthetic graph, and show what each tier gives."""
    from hoplane_cli.demo import run_demo

    run_demo(port, stay_up=not stop)


def main() -> None:
    # As an exception, SIGTERM removes a half-built bundle and stops the demo's server.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="hoplane")
    except (HoplaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
