"""Lets PyTorch code that asks for other processes choose to run alone."""

__all__ = ["is_available", "is_initialized"]


def is_available() -> bool:
    """Always False."""
    return False


def is_initialized() -> bool:
    """Always False."""
    return False
