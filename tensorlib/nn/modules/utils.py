"""Helpers for sizes and state dicts, under PyTorch's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

__all__ = ["_ntuple", "_pair", "_quadruple", "_single", "_triple", "consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix such as "module." off the keys that have it, in place."""
    metadata = getattr(state_dict, "_metadata", {})
    if prefix.rstrip(".") in metadata:
        metadata[""] = metadata.pop(prefix.rstrip("."))
    for table in state_dict, metadata:
        prefixed = [key for key in table if key.startswith(prefix)]
        table.update({key.removeprefix(prefix): table.pop(key) for key in prefixed})


def __dir__() -> list[str]:
    return __all__
