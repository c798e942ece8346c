"""Conv and ConvTranspose. With packed weights they leave their results channels-last in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim, is_static
from onnx_frontend._graph.ir import MIXABLE, Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from onnx_frontend.ops._windows import AutoPad, Pairs, Sizes, explicit_pads, leading_pad, resolve_pads
from tensorlib import Tensor

_CONVOLUTIONS = {1: tl.conv1d, 2: tl.conv2d, 3: tl.conv3d}
_TRANSPOSES = {1: tl.conv_transpose1d, 2: tl.conv_transpose2d, 3: tl.conv_transpose3d}


@expansion("Convolution", domain=INTERNAL)
def _convolution(
    builder: Builder,
    x: Value,
    w: Value,
    *terms: Value | None,
    step: str,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
) -> Value:
    """ONNX's attributes as those of a `step`, whose `same` is resolved at run time, by the input's sizes."""
    pads = () if auto_pad == "VALID" else pads
    if tensor_rank := w.rank or x.rank:
        rank = tensor_rank - 2
    else:
        rank = len(kernel_shape or strides or dilations) or len(pads) // 2
    if not tensor_rank and not rank:
        raise ValueError("its rank is not known: declare the shape of its input, or give it a kernel_shape")
    if rank not in _CONVOLUTIONS or {x.rank, w.rank} - {rank + 2, None}:
        raise ValueError(f"it needs one to three spatial dimensions, unlike {x} and {w}")
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if (len(strides), len(dilations), len(pads) or 2 * rank) != (rank, rank, 2 * rank):
        raise ValueError(f"its strides, dilations or pads do not suit {rank} spatial dimensions")
    if min(group, *strides, *dilations) < 1 or min(pads, default=0) < 0:
        raise ValueError("its group, strides and dilations must be positive, and its pads not negative")
    if kernel_shape and w.shape and is_static(w.shape[2:]) and w.shape[2:] != kernel_shape:
        raise ValueError(f"kernel_shape {list(kernel_shape)} is not that of the weight {w}")
    geometry: dict[str, Any] = {"stride": strides, "padding": explicit_pads(pads, rank)}
    geometry |= {"dilation": dilations, "groups": group}
    if auto_pad.startswith("SAME"):
        geometry["same"] = auto_pad
    if (
        len(output_padding) not in (0, rank)
        or len(output_shape) not in (0, rank, rank + 2)
        or min(output_padding + output_shape, default=0) < 0
    ):
        raise ValueError(f"its output_padding or output_shape does not suit {rank} spatial dimensions")
    if step == "ConvTranspose" or output_padding or output_shape:  # any other step refuses them
        geometry = {"extra": output_padding or (0,) * rank, "sizes": output_shape[-rank:], **geometry}
    return builder.node(step, x, w, *terms, **geometry)


def _check_rank(x: Tensor, stride: Sizes) -> None:
    if x.ndim != len(stride) + 2:
        raise ValueError(f"expected an input of {len(stride) + 2} dimensions, got {list(x.shape)}")


@expansion("Conv")
def expand_conv(builder: Builder, x: Value, w: Value, b: Value | None = None, **window: Any) -> Value:
    return builder.node("Convolution", x, w, b, step="Conv", **window)


def conv_shape(node: Node) -> InferredShape:
    strides, x, w = node.get("stride"), node[0].shape, node[1].shape
    if x is None or w is None:
        return (x[0] if x else None, w[0] if w else None, *[None] * len(strides))
    if is_static((x[1], w[1])) and x[1] != w[1] * node.get("groups"):
        raise ValueError(f"the weight {node[1]} does not suit the input {node[0]}")
    sizes: list[Dim] = []
    for size, kernel, stride, pads, dilation in zip(
        x[2:], w[2:], strides, node.get("padding"), node.get("dilation"), strict=True
    ):
        room = size - 1 if node.get("same") else size + sum(pads) - (kernel - 1) * dilation - 1
        sizes.append((room + stride) // stride)
    return (x[0], w[0], *sizes)


def _suits_winograd(weight: Tensor, node: Node) -> bool:
    """Where it pays, it is faster than a direct convolution even on the 16-bit multipliers."""
    filters, channels, *kernel = weight.shape
    is_plain = kernel == [3, 3] and {node.get("groups"), *node.get("stride"), *node.get("dilation")} == {1}
    repays_transforms = min(filters, channels) >= 16
    # Its weights are larger, and reading them takes many tiles to repay. Where the image's size is not known,
    # more channels suggest a smaller one.
    spatial: Any = node.output.shape and node.output.shape[2:]
    repays_weights = math.prod(spatial) >= 144 if is_static(spatial) else filters * channels <= 256 * 256
    return is_plain and repays_transforms and repays_weights


def _packed_conv(weight: Tensor, node: Node) -> Tensor | tl.PackedWeight:
    if weight.dtype not in MIXABLE:
        return weight
    winograd, products = _suits_winograd(weight, node), node.products or "float32"
    return tl.pack_conv_weight(weight, node.get("groups"), winograd=winograd, products=products)


def _plain_conv(node: Node) -> Callable[..., Tensor] | None:
    """With a known rank and known pads, nothing is left to check or to work out at run time."""
    return None if node.get("same") or node[0].rank is None else _CONVOLUTIONS[len(node.get("stride"))]


@op(
    "Conv",
    domain=INTERNAL,
    kernel="conv",
    shape=conv_shape,
    prepack={1: _packed_conv},
    shortcut=_plain_conv,
    inputs=("x", "weight", "bias", "scale", "residual"),
)
def conv(
    x: Tensor,
    weight: Any,
    bias: Tensor | None = None,
    *,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    same: str = "",
    activation: Any = None,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    _check_rank(x, stride)
    if same:
        padding = resolve_pads(same, None, x.shape[2:], weight.shape[2:], stride, dilation)
    return _CONVOLUTIONS[len(stride)](
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        groups,
        scale=scale,
        residual=residual,
        activation=activation,
        out_dtype=out_dtype,
    )


@expansion("ConvTranspose")
def expand_conv_transpose(
    builder: Builder, x: Value, w: Value, b: Value | None = None, **window: Any
) -> Value:
    return builder.node("Convolution", x, w, b, step="ConvTranspose", **window)


def _full_sizes(x: Any, w: Any, stride: Sizes, dilation: Sizes, extra: Sizes) -> list[Any]:
    """The output's sizes before any padding is cut off."""
    return [
        (size - 1) * s + (kernel - 1) * d + 1 + e
        for size, kernel, s, d, e in zip(x[2:], w[2:], stride, dilation, extra, strict=True)
    ]


def _transpose_shape(node: Node) -> InferredShape:
    strides, x, w = node.get("stride"), node[0].shape, node[1].shape
    if x is None or w is None:
        return (None,) * (len(strides) + 2)
    full = _full_sizes(x, w, strides, node.get("dilation"), node.get("extra"))
    sizes = [size - sum(pads) for size, pads in zip(full, node.get("padding"), strict=True)]
    if node.get("same"):
        sizes = [size * stride for size, stride in zip(x[2:], strides, strict=True)]
    return (x[0], w[1] * node.get("groups"), *(node.get("sizes") or sizes))


def _packed_transpose(weight: Tensor, node: Node) -> Tensor | tl.PackedWeight:
    if weight.dtype not in MIXABLE:
        return weight
    geometry = node.get("stride"), node.get("dilation"), node.get("groups")
    return tl.pack_conv_transpose_weight(weight, *geometry, products=node.products or "float32")


@op(
    "ConvTranspose",
    domain=INTERNAL,
    kernel="conv_transpose",
    shape=_transpose_shape,
    prepack={1: _packed_transpose},
)
def conv_transpose(
    x: Tensor,
    weight: Any,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    *,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    extra: Sizes,
    sizes: Sizes,
    same: str = "",
    activation: Any = None,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    _check_rank(x, stride)
    if sizes or same:
        sizes = sizes or tuple(size * step for size, step in zip(x.shape[2:], stride, strict=True))
        full_sizes = _full_sizes(x.shape, weight.shape, stride, dilation, extra)
        totals = [full - size for full, size in zip(full_sizes, sizes, strict=True)]
        # An output that is larger than the full one grows at its end.
        firsts = [max(0, leading_pad(total, same)) for total in totals]
        padding = tuple((first, total - first) for first, total in zip(firsts, totals, strict=True))
    padding = tuple((before, after - more) for (before, after), more in zip(padding, extra, strict=True))
    return _TRANSPOSES[len(stride)](
        x,
        weight,
        bias,
        stride,
        padding,
        0,
        groups,
        dilation,
        scale=scale,
        activation=activation,
        out_dtype=out_dtype,
    )
