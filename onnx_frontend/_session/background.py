"""The threads behind `run_async`."""

from __future__ import annotations

import functools
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# Called with the outputs, the caller's own data, and an error's message or "".
Callback = Callable[[list[Any], Any, str], object]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, and so gets a pool of its own."""
    return ThreadPoolExecutor(thread_name_prefix="tensorlib-run")


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, message = run(), ""
    except Exception as error:
        outputs, message = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, message)
    except Exception:  # nobody waits for the future that would hold it
        traceback.print_exc()


def run_in_background(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    if not callable(callback):
        raise TypeError(f"callback must be a function, not a {type(callback).__name__}")
    _pool(os.getpid()).submit(_run_and_report, run, callback, user_data)
