"""The older spelling of `autocast`."""

from __future__ import annotations

from tensorlib import amp
from tensorlib._core import dtypes
from tensorlib.amp import custom_bwd, custom_fwd

__all__ = ["autocast", "custom_bwd", "custom_fwd"]


def autocast(
    enabled: bool = True, dtype: dtypes.dtype | None = None, cache_enabled: bool = True
) -> amp.autocast:
    """`tensorlib.autocast` for a GPU, which as in PyTorch has no effect on the CPU."""
    return amp.autocast("cuda", dtype, enabled, cache_enabled)


def __dir__() -> list[str]:
    return __all__
