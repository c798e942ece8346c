"""A progress bar that shows only where a person is watching, and only once the work has proved long."""

from __future__ import annotations

import sys
import time

_WIDTH = 30
_PATIENCE = 1.0
_INTERVAL = 0.2


def _is_watched() -> bool:
    try:
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    except (AttributeError, ValueError):  # it is None, a logger's stand-in, or closed
        return False


class Progress:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, max(total, 1), 0
        self._is_watched = _is_watched()
        self._due = time.monotonic() + _PATIENCE
        self._shown = ""

    def advance(self) -> None:
        self._done += 1
        if self._is_watched and (now := time.monotonic()) >= self._due:
            share = min(self._done / self._total, 1)
            self._shown = f"{self._label} [{'#' * round(share * _WIDTH):<{_WIDTH}}] {share:4.0%}"
            print(f"\r{self._shown}", end="", file=sys.stderr, flush=True)
            self._due = now + _INTERVAL

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
