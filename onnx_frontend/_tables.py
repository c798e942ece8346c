"""Tables for the terminal and for notebooks, in which text from a model stays text."""

from __future__ import annotations

import html

from onnx_frontend._errors import printable

_MAX_CELL = 120


class Table:
    """Gives a report its text and HTML forms."""

    def _table(self) -> tuple[list[str], list[list[str]], str]:
        """The headings, the rows, and a closing summary."""
        raise NotImplementedError

    def _cells(self) -> tuple[list[list[str]], list[str]]:
        headings, rows, summary = self._table()
        cells = [[printable(cell, _MAX_CELL) for cell in row] for row in (headings, *rows)]
        return cells, [printable(line, 2000) for line in summary.split("\n")]

    def __repr__(self) -> str:
        cells, summary = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(lines + summary)

    def _repr_html_(self) -> str:
        cells, summary = self._cells()

        def row(tag: str, texts: list[str]) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts)
                + "</tr>"
            )

        body = "".join(row("td", each) for each in cells[1:])
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><div style="max-height:30em;overflow:auto">'
            f"<table><thead>{row('th', cells[0])}</thead><tbody>{body}</tbody></table></div>"
            f"<p>{'<br>'.join(map(html.escape, summary))}</p></div>"
        )
