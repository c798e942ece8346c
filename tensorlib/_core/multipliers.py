"""Which multipliers a half product runs on: float32's, or the 16-bit integer ones."""

from __future__ import annotations

from typing import Literal, get_args

from tensorlib._core.runtime import lib

Products = Literal["auto", "int16", "float32"]


def has_fast_int16() -> bool:
    """Whether this CPU, on the target in use, multiplies 16-bit integers faster than float32.

    If so, `products="auto"` puts half products on those multipliers.
    """
    return bool(lib.tl_has_fast_shorts())


def reason_for_float32(operation: str, products: Products) -> str:
    """Why the caller's choice rules out 16-bit integers on this CPU. Empty if it does not."""
    if not isinstance(products, str) or products not in get_args(Products):
        raise ValueError(f"{operation}: products must be 'auto', 'int16' or 'float32', not {products!r}")
    if products == "float32":
        return "float32 was asked for"
    return "" if products == "int16" or has_fast_int16() else "int16 is no faster on this CPU"
