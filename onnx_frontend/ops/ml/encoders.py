"""Operators that turn categories, which may be strings, into numbers and back."""

from __future__ import annotations

import math
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend._graph.stand_ins import ML
from onnx_frontend.ops._rules import same_shape
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.ml._scores import labels_of, numbers
from tensorlib import Tensor

_DTYPES = {"strings": None, "int64s": tl.int64, "floats": tl.float32}
_DEFAULTS = {"string": "_Unused", "int64": -1, "float": -0.0}


def places_of(builder: Builder, x: Value, keys: Value) -> Value:
    """Where each element of x is among the keys: the last such place, or else the number of keys."""
    if (x.dtype, x.stands_for) != (keys.dtype, keys.stands_for):
        raise ValueError(f"its keys are {'strings' if keys.stands_for else keys.dtype.name}, unlike {x}")
    listed = keys.constant.tolist()
    places = {key: place for place, key in enumerate(listed) if not math.isnan(key)}
    of_nan = max((place for place, key in enumerate(listed) if math.isnan(key)), default=len(listed))
    ordered = sorted(places)
    return builder.node(
        "LookUp", x, numbers(builder, [*ordered, 0], x.dtype),
        numbers(builder, [*map(places.get, ordered), len(listed)], tl.int64),
        absent=len(listed), of_nan=of_nan,
    )  # fmt: skip


@op("LookUp", domain=INTERNAL, kernel="searchsorted", shape=same_shape, dtypes=lambda node: tl.int64)
def look_up(x: Tensor, keys: Tensor, places: Tensor, *, absent: int, of_nan: int) -> Tensor:
    """The keys are in order, but for a last one that serves what is beyond them all."""
    nearest = tl.searchsorted(keys[:-1], x)
    found = tl.where(keys.take(nearest) == x, places.take(nearest), absent)
    return found if of_nan == absent else found.masked_fill(x.isnan(), of_nan)


def _column(builder: Builder, attributes: dict[str, Any], name: str) -> Value:
    """Keys or values, from whichever attribute holds them."""
    given = [
        (kind, attributes[f"{name}_{kind}"])
        for kind in (*_DTYPES, "tensor")
        if f"{name}_{kind}" in attributes
    ]
    if len(given) != 1:
        raise ValueError(f"it needs one list of {name}, not {len(given)}")
    kind, items = given[0]
    if isinstance(items, Tensor):
        return builder.constant(items.reshape(-1))
    dtype = _DTYPES.get(kind)
    return numbers(builder, items, dtype) if dtype else builder.strings(items)


@expansion("LabelEncoder", domain=ML, since=2)
def label_encoder(builder: Builder, x: Value, **attributes: Any) -> Value:
    keys, values = (_column(builder, attributes, name) for name in ("keys", "values"))
    if "default_tensor" in attributes:
        default = _column(builder, attributes, "default")
    else:
        kind = "string" if values.stands_for else "float" if values.dtype.is_floating_point else "int64"
        listed = [attributes.get(f"default_{kind}", _DEFAULTS[kind])]
        default = builder.strings(listed) if values.stands_for else numbers(builder, listed, values.dtype)
    if keys.shape != values.shape or default.shape != (1,):
        raise ValueError(f"its {len(keys.constant)} keys need as many values, and one default")
    return builder.node(
        "Gather", builder.node("Concat", values, default, axis=0), places_of(builder, x, keys)
    )


@expansion("CategoryMapper", domain=ML)
def category_mapper(
    builder: Builder,
    x: Value,
    *,
    cats_strings: tuple[str, ...],
    cats_int64s: tuple[int, ...],
    **defaults: Any,
) -> Value:
    if x.stands_for:
        return label_encoder(builder, x, keys_strings=cats_strings, values_int64s=cats_int64s, **defaults)
    return label_encoder(builder, x, keys_int64s=cats_int64s, values_strings=cats_strings, **defaults)


@expansion("LabelEncoder", domain=ML)
def first_label_encoder(
    builder: Builder, x: Value, *, classes_strings: tuple[str, ...], **defaults: Any
) -> Value:
    return category_mapper(
        builder, x, cats_strings=classes_strings, cats_int64s=tuple(range(len(classes_strings))), **defaults
    )


@expansion("OneHotEncoder", domain=ML)
def one_hot_encoder(
    builder: Builder, x: Value, *, cats_strings: tuple[str, ...] = (), cats_int64s: tuple[int, ...] = (),
    zeros: int = 1,
) -> Value:  # fmt: skip
    column, categories = (
        builder.node("Unsqueeze", x, axes=(-1,)),
        labels_of(builder, cats_strings, cats_int64s),
    )
    if x.stands_for != categories.stands_for:
        raise ValueError(f"its categories are {'strings' if cats_strings else 'integers'}, unlike {x}")
    is_hot = builder.node("Equal", column if x.stands_for else cast(builder, column, tl.int64), categories)
    if x.dtype.is_floating_point:  # the cast turns a NaN into 0
        is_hot = builder.node("And", is_hot, builder.node("Equal", column, column))
    return cast(builder, is_hot if zeros else builder.node("KnownCategories", is_hot), tl.float32)


@op("KnownCategories", domain=INTERNAL, shape=same_shape)
def known_categories(is_hot: Tensor) -> Tensor:
    if not is_hot.any(-1).all():
        raise ValueError("a category is unknown, which the encoder's zeros=0 forbids")
    return is_hot
