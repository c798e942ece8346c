"""The choices that a model is loaded with."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import get_args

import tensorlib as tl
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Products
from onnx_frontend._loading.registry import Registry


@dataclass(frozen=True)
class LoadOptions:
    fp32_ops: frozenset[str] = frozenset()
    registry: Registry | None = None
    weights: tl.dtype | None = None
    optimize: bool = True
    products: Products = "auto"
    overridden: frozenset[str] = frozenset()  # initializers that are fed

    def __post_init__(self) -> None:
        if not isinstance(self.products, str) or self.products not in get_args(Products):
            raise ValueError(f"products must be 'auto', 'int16' or 'float32', not {self.products!r}")
        if not isinstance(self.registry, Registry | None):
            raise TypeError(f"registry must be a Registry or None, not a {type(self.registry).__name__}")


def name_set(fp32_ops: Iterable[str]) -> frozenset[str]:
    return frozenset([fp32_ops] if isinstance(fp32_ops, str) else fp32_ops)


def load_options(
    fp32_ops: Iterable[str], registry: Registry | None, weights: str | tl.dtype | None, products: Products
) -> LoadOptions:
    """From the arguments as a user gives them."""
    if weights not in (None, "float16", tl.float16):
        raise ValueError(f"weights must be None or 'float16', not {weights!r}")
    return LoadOptions(name_set(fp32_ops), registry, tl.float16 if weights else None, products=products)


def check_fp32_ops(names: Set[str], known: Set[str]) -> None:
    if unknown := names - known:
        raise ValueError(f"fp32_ops: no operator or node is named {', '.join(sorted(map(quoted, unknown)))}")
