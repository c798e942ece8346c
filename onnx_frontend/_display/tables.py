"""Tables for the terminal and for notebooks, in which text from a model stays text."""

from __future__ import annotations

import html

from onnx_frontend._graph.errors import printable

# The headings, the rows, and the lines of a closing summary.
Contents = tuple[list[str], list[list[str]], list[str]]

_MAX_CELL, _MAX_LINE = 120, 2000


def _html_row(tag: str, texts: list[str]) -> str:
    cells = "".join(f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts)
    return f"<tr>{cells}</tr>"


class Table:
    """Something to read: it prints as text, and shows as HTML in a notebook."""

    def _table(self) -> Contents:
        raise NotImplementedError

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        headings, rows, summary = self._table()
        cells = [[printable(cell, _MAX_CELL) for cell in row] for row in (headings, *rows)]
        return cells, [printable(line, _MAX_LINE) for line in summary]

    def __repr__(self) -> str:
        cells, summary = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(lines + summary)

    def _repr_html_(self) -> str:
        cells, summary = self._cells()
        body = "".join(_html_row("td", each) for each in cells[1:])
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><div style="max-height:30em;overflow:auto">'
            f"<table><thead>{_html_row('th', cells[0])}</thead><tbody>{body}</tbody></table></div>"
            f"<p>{'<br>'.join(map(html.escape, summary))}</p></div>"
        )


class FixedTable(Table):
    """A table that is only there to be shown."""

    def __init__(self, headings: list[str], rows: list[list[str]], summary: list[str]) -> None:
        self._contents = headings, rows, summary

    def _table(self) -> Contents:
        return self._contents
