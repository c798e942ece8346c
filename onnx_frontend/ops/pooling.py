"""Pooling. Results are channels-last in memory, as those of convolutions are."""

from __future__ import annotations

import math
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.dims import Dim
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, Ints, expansion, op
from onnx_frontend.ops._rules import same_rank
from onnx_frontend.ops._windows import AutoPad, Pairs, Sizes, explicit_pads, resolve_pads
from tensorlib import Tensor

F = tl.nn.functional

_MAX_POOLS = F.max_pool1d, F.max_pool2d, F.max_pool3d
_AVERAGE_POOLS = F.avg_pool1d, F.avg_pool2d, F.avg_pool3d


def _spell_out(node: Node, *names: str) -> None:
    """Gives each of these attributes a positive number for every spatial axis."""
    rank = len(node.get("kernel_shape"))
    for name in names:
        sizes = node.attributes[name] = node.get(name) or (1,) * rank
        if len(sizes) != rank or min(sizes, default=0) < 1:
            raise ValueError(f"{name} must be {rank} positive numbers, not {list(sizes)}")


def _check_window(node: Node) -> None:
    kernel = node.get("kernel_shape")
    if not 1 <= len(kernel) <= 3:
        raise ValueError(f"kernel_shape must have one to three sizes, not {list(kernel)}")
    _spell_out(node, "kernel_shape", "strides", "dilations")
    if node.get("auto_pad") in ("NOTSET", ""):
        explicit_pads(node.get("pads"), len(kernel))
    else:
        node.attributes.pop("ceil_mode", None)  # auto_pad gives the same size either way
    if node[0].rank is not None:
        _check_rank(node[0].rank, kernel)
    _check_power(node)


def _check_power(node: Node) -> None:
    if node.get("p") is not None and node.get("p") < 1:
        raise ValueError(f"p must be at least 1, not {node.get('p')}")


def _check_rank(rank: int, kernel: Sizes) -> None:
    if rank != len(kernel) + 2:
        raise ValueError(f"a kernel of {list(kernel)} needs {len(kernel) + 2} dimensions, not {rank}")


def _window_count(size: int, extent: int, stride: int, before: int, after: int, ceil_mode: int) -> int:
    room = size + before + after - extent
    if not ceil_mode:
        return room // stride + 1
    last = -(-room // stride)
    return last if last * stride >= size + before else last + 1  # no window starts in the end's padding


def _pooled_shape(node: Node) -> list[InferredShape]:
    kernel, strides, dilations = map(node.get, ("kernel_shape", "strides", "dilations"))
    if (shape := node[0].shape) is None:
        return [(None,) * (len(kernel) + 2)] * 2
    known = [size if isinstance(size, int) else 1 for size in shape[2:]]
    pads = resolve_pads(node.get("auto_pad"), node.get("pads"), known, kernel, strides, dilations)
    sizes: list[Dim | None] = []
    for size, taps, stride, dilation, (before, after) in zip(
        shape[2:], kernel, strides, dilations, pads, strict=True
    ):
        extent = dilation * (taps - 1) + 1
        if isinstance(size, int):
            sizes.append(_window_count(size, extent, stride, before, after, node.get("ceil_mode")))
        else:
            sizes.append(None)
    return [(*shape[:2], *sizes)] * 2


def _padding(
    x: Tensor, auto_pad: str, pads: Sizes | None, kernel: Sizes, strides: Sizes, dilations: Sizes
) -> Pairs:
    _check_rank(x.ndim, kernel)
    return resolve_pads(auto_pad, pads, x.shape[2:], kernel, strides, dilations)


def _no_windows(
    x: Tensor, kernel: Sizes, strides: Sizes, padding: Pairs, dilations: Sizes, ceil_mode: int
) -> Tensor | None:
    """The empty result for an input that is just too short for one window, which PyTorch would refuse."""
    axes = zip(x.shape[2:], kernel, strides, padding, dilations, strict=True)
    counts = [
        _window_count(size, gap * (taps - 1) + 1, step, *pads, ceil_mode)
        for size, taps, step, pads, gap in axes
    ]
    return x.new_empty((*x.shape[:2], *counts)) if min(counts) == 0 else None


@expansion("MaxPool")
def expand_max_pool(
    builder: Builder, x: Value, *, storage_order: Literal[0, 1] = 0, output_count: int, **window: Any
) -> list[Value]:
    if output_count == 1:
        return [builder.node("MaxPool", x, **window)]
    return builder.nodes("MaxPoolWithIndices", 2, x, storage_order=storage_order, **window)


@op("MaxPool", domain=INTERNAL, kernel="max_pool", shape=_pooled_shape, check=_check_window)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    pads: Sizes | None = None,
    dilations: Sizes = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> Tensor:
    padding = _padding(x, auto_pad, pads, kernel_shape, strides, dilations)
    if (empty := _no_windows(x, kernel_shape, strides, padding, dilations, ceil_mode)) is not None:
        return empty
    pool = _MAX_POOLS[len(kernel_shape) - 1]
    result: Tensor = pool(x, kernel_shape, strides, padding, dilations, ceil_mode, channels_last=True)
    return result


@op(
    "MaxPoolWithIndices",
    domain=INTERNAL,
    kernel="max_pool_with_indices",
    shape=_pooled_shape,
    check=_check_window,
    dtypes=lambda node: [node[0].dtype, tl.int64],
)
def max_pool_with_indices(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    pads: Sizes | None = None,
    dilations: Sizes = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int,
) -> tuple[Tensor, Tensor]:
    padding, spatial = _padding(x, auto_pad, pads, kernel_shape, strides, dilations), x.shape[2:]
    if (empty := _no_windows(x, kernel_shape, strides, padding, dilations, ceil_mode)) is not None:
        return empty, empty.long()
    values, indices = _MAX_POOLS[len(spatial) - 1](
        x, kernel_shape, strides, padding, dilations, ceil_mode, return_indices=True
    )
    if storage_order:  # the same positions, counted with the first axis running fastest
        indices = (
            tl.arange(math.prod(spatial))
            .reshape(spatial[::-1])
            .permute(*range(len(spatial))[::-1])
            .take(indices)
        )
    planes = tl.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(spatial))
    return values, indices + planes * math.prod(spatial)


def _with_overhang(
    size: int, taps: int, stride: int, dilation: int, pads: tuple[int, int]
) -> tuple[int, int]:
    """Padding that takes in what the last window of `ceil_mode` hangs over.

    The specification does not say whether that counts as padding. ONNX's reference always counts it, and
    ONNX Runtime never does. Undilated windows follow PyTorch, whose exports rely on its not counting.
    Dilated ones, which PyTorch lacks, follow ONNX's tests.
    """
    (before, after), extent = pads, dilation * (taps - 1) + 1
    count = _window_count(size, extent, stride, before, after, 1)
    return before, max(after, (count - 1) * stride + extent - size - before)


@op("AveragePool", kernel="avg_pool", shape=_pooled_shape, check=_check_window)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    pads: Sizes | None = None,
    dilations: Sizes = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    out_dtype: tl.dtype | None = None,
) -> Tensor:
    padding = _padding(x, auto_pad, pads, kernel_shape, strides, dilations)
    if (empty := _no_windows(x, kernel_shape, strides, padding, dilations, ceil_mode)) is not None:
        return empty.to(out_dtype or x.dtype)
    if ceil_mode and count_include_pad and max(dilations) > 1:
        padding = tuple(map(_with_overhang, x.shape[2:], kernel_shape, strides, dilations, padding))
    return _AVERAGE_POOLS[len(kernel_shape) - 1](
        x,
        kernel_shape,
        strides,
        padding,
        ceil_mode,
        count_include_pad,
        dilation=dilations,
        out_dtype=out_dtype,
        channels_last=True,
    )


@op("LpPool", since=2, kernel="lp_pool", shape=_pooled_shape, check=_check_window)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    pads: Sizes | None = None,
    dilations: Sizes = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    p: int = 2,
) -> Tensor:
    padding = _padding(x, auto_pad, pads, kernel_shape, strides, dilations)
    if (empty := _no_windows(x, kernel_shape, strides, padding, dilations, ceil_mode)) is not None:
        return empty
    sums = _AVERAGE_POOLS[len(kernel_shape) - 1](
        x.abs() ** p, kernel_shape, strides, padding, ceil_mode, divisor_override=1, dilation=dilations
    )
    return sums ** (1 / p)


def _global_shape(node: Node) -> InferredShape:
    shape = node[0].shape
    return shape and (*shape[:2], *[1] * (len(shape) - 2))


def _spatial_axes(x: Tensor) -> Sizes:
    if x.ndim < 3:
        raise ValueError(f"it needs [batch, channels, *spatial], not a shape of {list(x.shape)}")
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool", kernel="mean", shape=_global_shape, reduces=True)
def global_average_pool(x: Tensor, *, out_dtype: tl.dtype | None = None) -> Tensor:
    return tl.mean(x, _spatial_axes(x), True, dtype=out_dtype)


@op("GlobalMaxPool", kernel="amax", shape=_global_shape)
def global_max_pool(x: Tensor) -> Tensor:
    return tl.amax(x, _spatial_axes(x), True)


@op("GlobalLpPool", since=2, kernel="vector_norm", shape=_global_shape, reduces=True, check=_check_power)
def global_lp_pool(x: Tensor, *, p: int = 2, out_dtype: tl.dtype | None = None) -> Tensor:
    return tl.linalg.vector_norm(x, p, _spatial_axes(x), True, dtype=out_dtype)


def _check_unpooling(node: Node) -> None:
    _spell_out(node, "kernel_shape", "strides")


@op("MaxUnpool", kernel="index_copy", shape=same_rank, check=_check_unpooling)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    pads: Sizes | None = None,
) -> Tensor:
    _check_rank(x.ndim, kernel_shape)
    if output_shape is None:
        padding = explicit_pads(pads, len(kernel_shape))
        axes = zip(x.shape[2:], strides, kernel_shape, padding, strict=True)
        output_shape = (*x.shape[:2], *((n - 1) * step + taps - sum(pair) for n, step, taps, pair in axes))
    if indices.shape != x.shape or len(output_shape) != x.ndim or min(output_shape) < 0:
        raise ValueError(
            f"it cannot place {list(x.shape)} values by {list(indices.shape)} indices in {list(output_shape)}"
        )
    result = tl.zeros(math.prod(output_shape), dtype=x.dtype)
    return result.index_copy_(0, indices.flatten(), x.flatten()).reshape(output_shape)
