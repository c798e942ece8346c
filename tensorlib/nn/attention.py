"""PyTorch's choice between attention kernels. tensorlib has one, so the choice has no effect."""

import contextlib
import enum

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """The names of PyTorch's kernels."""

    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


def sdpa_kernel(backends: object, set_priority: bool = False) -> contextlib.nullcontext[None]:
    """A context manager that changes nothing."""
    return contextlib.nullcontext()


def __dir__() -> list[str]:
    return __all__
