"""Lets PyTorch code that asks for a GPU choose the CPU."""

__all__ = ["device_count", "is_available"]


def is_available() -> bool:
    """Always False."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0
