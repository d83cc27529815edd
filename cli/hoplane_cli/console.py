"""The terminal. Markup is off, so that users' text is printed as it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from hoplane_engine.progress import Progress

out = Console(markup=False, highlight=False, emoji=False)
if not out.is_terminal:
    out.width = 120  # so that no variant's name is folded in a log
_status = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def table(*headers: str, text_columns: int = 1) -> Table:
    """The first `text_columns` hold text, and the rest numbers."""
    columns = (
        Column(header, justify="left" if index < text_columns else "right", overflow="fold")
        for index, header in enumerate(headers)
    )
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


class ConsoleProgress(Progress):
    def say(self, text: str) -> None:
        _status.print(text)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=_status,
            transient=True,
            refresh_per_second=4,
            disable=not _status.is_terminal,
        ) as bar:
            task = bar.add_task(description, total=total)
            yield lambda steps: bar.advance(task, steps)
