"""How long jobs say what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Says nothing. Commands pass a subclass that draws."""

    def say(self, text: str) -> None:
        """Report a fact that is worth keeping on the screen."""

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[], None]]:
        """Yield a function to call after each of at most `total` steps."""
        yield lambda: None


SILENT = Progress()
