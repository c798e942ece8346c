"""Layers that read and write 8-bit activations."""

__all__: list[str] = []
