"""Dropout, which does nothing unless the model is in training."""

from __future__ import annotations

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, Int, Number, expansion, op
from onnx_frontend.ops._rules import same_shape
from tensorlib import Tensor


@expansion("Dropout", since=7)
def dropout(
    builder: Builder,
    data: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
    opset: int,
    output_count: int,
) -> list[Value]:
    if training_mode is not None and (training_mode.constant is None or training_mode.constant.item()):
        assert ratio is None or isinstance(ratio, Value)  # the opsets with a mode give it as an input
        return builder.nodes("TrainingDropout", 2, data, ratio, training_mode, seed=seed)
    return [data, builder.node("FullMask", data, is_bool=opset >= 10)] if output_count > 1 else [data]


@op(
    "FullMask",
    domain=INTERNAL,
    kernel="ones_like",
    shape=same_shape,
    dtypes=lambda node: tl.bool if node.get("is_bool") else node[0].dtype,
)
def full_mask(data: Tensor, *, is_bool: bool) -> Tensor:
    return tl.ones_like(data, dtype=tl.bool if is_bool else data.dtype)


@op(
    "TrainingDropout",
    domain=INTERNAL,
    kernel="bernoulli",
    shape=lambda node: [node[0].shape] * 2,
    dtypes=lambda node: [node[0].dtype, tl.bool],
    is_random=True,
)
def training_dropout(
    data: Tensor, ratio: Number = 0.5, training_mode: Int = 0, *, seed: int | None
) -> tuple[Tensor, Tensor]:
    if not training_mode:
        return data, full_mask(data, is_bool=True)
    if not 0 <= ratio < 1:
        raise ValueError(f"the ratio must be at least 0 and below 1, not {ratio}")
    stream = tl.Generator()
    stream.manual_seed(stream.seed() if seed is None else seed)
    mask = ~tl.empty(data.shape, dtype=tl.bool).bernoulli_(ratio, generator=stream)
    return data * mask / (1 - ratio), mask
