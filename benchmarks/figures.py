"""Puts a part's output between its two marks in docs/performance.md."""

from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def with_figures(page: str, part: str, output: str) -> str:
    start, end = f"<!-- {part} -->", f"<!-- /{part} -->"
    before, rest = page.split(start)
    _, after = rest.split(end)
    return f"{before}{start}\n\n{output.strip()}\n\n{end}{after}"
