"""The commands. Each imports what it needs only when it runs, so that --help is quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hoplane_cli import build_commands, serve_commands
from hoplane_cli.options import (
    BundlePath,
    Device,
    DeviceCache,
    Encoding,
    Threads,
)
from hoplane_engine.errors import HoplaneError

app = typer.Typer(
    help="Serve a GNN from the fastest variant within each request's accuracy tolerance.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(build_commands.build)
app.command()(build_commands.add)


@app.command()
def profile(
    bundle: BundlePath,
    threads: Threads = None,
    device: Device = "auto",
    device_cache: DeviceCache = 0,
) -> None:
    """Measure latency again on this hardware, and store it with the bundle."""
    from hoplane_cli.console import ConsoleProgress
    from hoplane_cli.reporting import print_report
    from hoplane_engine.engine import Engine
    from hoplane_profiler.latency import measure
    from hoplane_profiler.report import make_report

    engine = Engine.open(
        bundle, device=device, device_cache_megabytes=device_cache, threads=threads
    )
    latency = measure(engine, ConsoleProgress())
    print_report(make_report(engine.bundle, latency))
    latency.write(engine.bundle)


@app.command()
def report(
    bundle: BundlePath,
    as_json: Annotated[bool, Option("--json", help="Print JSON, not tables.")] = False,
    html: Annotated[Path | None, Option(help="Also write a self-contained page.")] = None,
) -> None:
    """Show the variants, the tiers and the input schema."""
    from hoplane_cli.reporting import print_inputs, print_json, print_report
    from hoplane_engine.bundle import Bundle
    from hoplane_profiler.page import render
    from hoplane_profiler.report import stored_report

    figures = stored_report(Bundle.open(bundle))
    if html:
        html.write_text(render(figures, bundle.resolve().name), encoding="utf-8")
    if as_json:
        print_json(figures)
    else:
        print_inputs(figures)
        print_report(figures)


@app.command()
def score(
    bundle: BundlePath,
    out: Annotated[Path, Option(help="A .parquet or .csv file.")],
    nodes: Annotated[Path | None, Option(help="A file of ids. [default: every node]")] = None,
    id_column: Annotated[str | None, Option(help="Where --nodes has several columns.")] = None,
    encoding: Encoding = None,
    tolerance: Annotated[str | None, Option(help="Points, or a tier. [default: exact]")] = None,
    variant: Annotated[str | None, Option(help="This variant, in place of a tolerance.")] = None,
    outputs: Annotated[str | None, Option(help="probabilities, logits, or both.")] = None,
    threads: Threads = None,
    device: Device = "auto",
    ray_address: Annotated[
        str | None, Option(help="Spread the work over this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Write the server's answers for all nodes, or some, in bounded memory."""
    from hoplane_cli import scoring
    from hoplane_cli.console import ConsoleProgress
    from hoplane_cli.ray_scoring import RayCluster
    from hoplane_engine.bundle import Bundle
    from hoplane_engine.devices import open_backend
    from hoplane_engine.engine import Engine
    from hoplane_profiler.policy import choose, parse_tolerance
    from hoplane_profiler.report import HEADLINE_SIZE, stored_report
    from hoplane_variants.tables.options import TableOptions, listed

    if variant and tolerance:
        raise HoplaneError("give --variant or --tolerance, not both")
    points = parse_tolerance(tolerance or "exact")
    sweep = RayCluster(ray_address, threads, device).sweep if ray_address else Engine.sweep_rows
    backend = open_backend("cpu" if ray_address else device, threads)
    engine, progress = Engine(Bundle.open(bundle), backend), ConsoleProgress()
    variant = variant or choose(stored_report(engine.bundle).variants, points, HEADLINE_SIZE).name
    options = TableOptions(id_column=id_column, encoding=encoding)
    rows = scoring.score(engine, variant, out, nodes, options, listed(outputs), progress, sweep)
    progress.say(f"Wrote {rows:,} rows to {out}, from {variant}")


app.command()(serve_commands.serve)
app.command()(serve_commands.export)


@app.command()
def demo(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="[default: 8000, or any free port]")
    ] = None,
    stop: Annotated[bool, Option("--exit", help="Stop after the table.")] = False,
    out: Annotated[
        Path | None, Option(help="Only build the demo's bundle, in this folder.")
    ] = None,
) -> None:
    """Build and serve a synthetic graph, and show what each tier gives."""
    from hoplane_cli.demo import build_demo, run_demo

    if out:
        build_demo(out)
    else:
        run_demo(port, stay_up=not stop)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # As exceptions, these remove a half-written bundle and stop the demo's server.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="hoplane")
    except (HoplaneError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is slow to import
            raise
        sys.exit(f"error: the GPU is out of memory; pass --device cpu. {error}")
