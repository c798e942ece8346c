"""Lets PyTorch code that asks for a GPU choose the CPU."""

from tensorlib.cuda import amp as amp

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed_all"]


def is_available() -> bool:
    """Always False."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


def empty_cache() -> None:
    """Nothing to do, as in PyTorch on a machine with no GPU."""


def manual_seed_all(seed: int) -> None:
    """Nothing to do, as in PyTorch on a machine with no GPU."""
