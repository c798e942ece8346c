"""Selecting among boxes."""

__all__: list[str] = []
