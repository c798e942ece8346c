"""These operators have no schema in `onnx`, so each declares the types of its inputs itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._building.infer_dtypes import unify
from onnx_frontend._graph.ir import NARROW_FLOATS, Node, Value
from onnx_frontend._graph.operator import BUILT_IN, expansion

DOMAIN = "com.microsoft"
_Function = TypeVar("_Function", bound=Callable[..., Any])


def contrib(
    name: str,
    *,
    indices: str = "",
    quantized: str = "",
    unchecked: str = "",
    **options: Any,
) -> Callable[[_Function], _Function]:
    """Declare an expansion. The keywords list input names; all other inputs share one floating-point type."""
    allowed: dict[str, tuple[tl.dtype, ...]] = dict.fromkeys(indices.split(), (tl.int32, tl.int64))
    allowed |= dict.fromkeys(quantized.split(), (tl.int8, tl.uint8))

    def register(function: _Function) -> _Function:
        @functools.wraps(function)
        def checked(builder: Builder, *inputs: Value | None, **attributes: Any) -> Any:
            node = Node(BUILT_IN[DOMAIN, name][0], inputs, origins=(builder.origin,))
            floats = []
            for index, (label, value) in enumerate(zip(node.operator.input_names, inputs, strict=False)):
                if value is None or label in unchecked.split():
                    continue
                if value.dtype not in allowed.get(label, (tl.float32, *NARROW_FLOATS)):
                    raise ValueError(f"its input {label} cannot be {value}")
                if label not in allowed:
                    floats.append(index)
            if floats:
                unify(builder, node, floats)
            return function(builder, *node.inputs, **attributes)

        expansion(name, domain=DOMAIN, **options)(checked)
        return function

    return register


def require_shape(label: str, value: Value | None, *sizes: Any) -> None:
    """Compares what is known before the run. None matches any size."""
    if value is None or value.shape is None:
        return
    if len(value.shape) != len(sizes) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(value.shape, sizes, strict=True)
    ):
        wanted = ", ".join(str(size) if isinstance(size, int) else "?" for size in sizes)
        raise ValueError(f"its {label} must have the shape [{wanted}], but is {value}")


def require_together(**inputs: Value | None) -> None:
    if any(inputs.values()) and not all(inputs.values()):
        raise ValueError(f"{' and '.join(inputs)} must be given together")


def width_of(value: Value) -> Any:
    """The last size, if the rank is known."""
    return value.shape[-1] if value.shape else None


def plus(builder: Builder, value: Value, term: Value | None) -> Value:
    return builder.node("Add", value, term) if term else value
