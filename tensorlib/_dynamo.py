"""The older names of `compiler`'s marks. Model code uses them, though PyTorch calls them private."""

from tensorlib.compiler import allow_in_graph, disable, is_compiling

__all__ = ["allow_in_graph", "disable", "is_compiling", "mark_static_address"]


def mark_static_address(t: object, guard: bool = False) -> None:
    """Nothing to do: nothing is compiled."""
