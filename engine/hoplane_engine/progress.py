"""How long jobs say what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. Commands pass a subclass that draws."""

    def say(self, text: str) -> None:
        """Report a fact that is worth keeping on the screen."""

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts finished steps, of at most `total`."""
        yield lambda steps: None


class PrintedProgress(Progress):
    """For notebooks."""

    def say(self, text: str) -> None:
        print(text, flush=True)


SILENT = Progress()
