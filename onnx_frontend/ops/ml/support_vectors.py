"""Support vector machines."""

from __future__ import annotations

import itertools
from typing import Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend._graph.stand_ins import ML
from onnx_frontend.ops._rules import leading_size
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.ml._scores import (
    Transform,
    best_label,
    labels_of,
    matrix,
    numbers,
    rows_of,
    transformed,
    with_first_class,
)
from onnx_frontend.ops.ml.linear_models import linear_scores
from tensorlib import Tensor

Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]
Numbers = tuple[float, ...]

# LIBSVM's, so that the chances are those of the model that was exported.
_LEAST_CHANCE, _TOLERANCE, _MAX_SWEEPS = 1e-7, 0.005, 100


def _similarities(builder: Builder, x: Value, vectors: Tensor, kernel: Kernel, parameters: Numbers) -> Value:
    if len(parameters) not in (0, 3):
        raise ValueError(f"kernel_params are gamma, coef0 and degree, not {len(parameters)} numbers")
    operands = rows_of(builder, x, tl.float64), numbers(builder, vectors, tl.float64)
    return builder.node("Similarities", *operands, kernel=kernel, parameters=parameters or (0.0, 0.0, 0.0))


@op("Similarities", domain=INTERNAL, shape=lambda node: (leading_size(node), len(node[1].constant)))
def similarities(x: Tensor, vectors: Tensor, *, kernel: Kernel, parameters: Numbers) -> Tensor:
    """In float64: distances come from products here, and the terms of a decision nearly cancel."""
    (gamma, offset, degree), products = parameters, x @ vectors.T
    if kernel == "RBF":
        return (-gamma * (x.square().sum(1, keepdim=True) - 2 * products + vectors.square().sum(1))).exp()
    if kernel == "LINEAR":
        return products
    return (gamma * products + offset) ** degree if kernel == "POLY" else (gamma * products + offset).tanh()


@expansion("SVMRegressor", domain=ML)
def svm_regressor(
    builder: Builder, x: Value, *, coefficients: Numbers, rho: Numbers, support_vectors: Numbers = (),
    n_supports: int = 0, kernel_type: Kernel = "LINEAR", kernel_params: Numbers = (), one_class: int = 0,
    post_transform: Transform = "NONE",
) -> Value:  # fmt: skip
    if n_supports:
        if len(coefficients) != n_supports or len(rho) != 1:
            raise ValueError(f"{n_supports} support vectors need as many coefficients, and one rho")
        vectors = matrix("support_vectors", support_vectors, n_supports)
        found = _similarities(builder, x, vectors, kernel_type, kernel_params)
        weights, intercept = (numbers(builder, [each], tl.float64) for each in (coefficients, rho))
        scores = cast(builder, builder.node("Gemm", found, weights, intercept, transB=1), tl.float32)
    else:
        scores = linear_scores(builder, x, coefficients, rho, 1)
    if one_class:
        is_inside = builder.node("Greater", scores, numbers(builder, 0))
        scores = builder.node("Where", is_inside, numbers(builder, 1), numbers(builder, -1))
    return transformed(builder, scores, post_transform)


@expansion("SVMClassifier", domain=ML)
def svm_classifier(
    builder: Builder, x: Value, *, coefficients: Numbers, rho: Numbers, support_vectors: Numbers = (),
    vectors_per_class: tuple[int, ...] = (), kernel_type: Kernel = "LINEAR", kernel_params: Numbers = (),
    prob_a: Numbers = (), prob_b: Numbers = (), classlabels_strings: tuple[str, ...] = (),
    classlabels_ints: tuple[int, ...] = (), post_transform: Transform = "NONE",
) -> list[Value]:  # fmt: skip
    labels = labels_of(builder, classlabels_strings, classlabels_ints)
    classes = len(labels.constant)
    if not any(vectors_per_class):
        scores = linear_scores(builder, x, coefficients, rho[:1] * classes, classes)
        return [best_label(builder, labels, scores), transformed(builder, scores, post_transform)]
    count, pairs = sum(vectors_per_class), classes * (classes - 1) // 2
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ValueError(f"vectors_per_class must hold a count for each of {classes} classes")
    if (len(coefficients), len(rho)) != ((classes - 1) * count, pairs) or {len(prob_a), len(prob_b)} not in (
        {0},
        {pairs},
    ):
        raise ValueError(
            f"it needs {(classes - 1) * count} coefficients, and {pairs} each of rho, prob_a and prob_b"
        )
    found = _similarities(
        builder, x, matrix("support_vectors", support_vectors, count), kernel_type, kernel_params
    )
    weights, intercepts = (
        numbers(builder, each, tl.float64)
        for each in (matrix("coefficients", coefficients, classes - 1).T, rho)
    )
    scores, votes = builder.nodes("Duels", 2, found, weights, intercepts, counts=vectors_per_class)
    if prob_a:
        slopes, offsets = (numbers(builder, each, tl.float64) for each in (prob_a, prob_b))
        scores = builder.node("CoupledChances", scores, slopes, offsets, classes=classes)
    elif classes == 2:
        scores = with_first_class(builder, scores, 0)
    return [
        best_label(builder, labels, votes),
        transformed(builder, cast(builder, scores, tl.float32), post_transform),
    ]


def _pairs(classes: int) -> tuple[Tensor, ...]:
    return tl.tensor(list(itertools.combinations(range(classes), 2))).unbind(1)


def _by_opponent(wins: Tensor, classes: int) -> Tensor:
    """[row, i, j] is how far class i wins against j, from that of the first class of each pair."""
    (first, second), table = _pairs(classes), wins.new_zeros(len(wins), classes, classes)
    table[:, first, second], table[:, second, first] = wins, 1 - wins
    return table


@op("Duels", domain=INTERNAL, shape=lambda node: [(leading_size(node), None)] * 2)
def duels(
    found: Tensor, weights: Tensor, intercepts: Tensor, *, counts: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Each pair's decision, and each class's wins. A vector has a weight for each class but its own."""
    parts = zip(found.split(counts, 1), weights.split(counts), strict=True)
    sums, (first, second) = tl.stack([part @ own for part, own in parts], 1), _pairs(len(counts))
    decisions = sums[:, first, second - 1] + sums[:, second, first] + intercepts
    return decisions, _by_opponent((decisions > 0).double(), len(counts)).sum(2)


@op("CoupledChances", domain=INTERNAL, shape=lambda node: (leading_size(node), node.get("classes")))
def coupled_chances(decisions: Tensor, slopes: Tensor, offsets: Tensor, *, classes: int) -> Tensor:
    """Platt's chance for each pair, then the classes' chances that suit those best (Wu, Lin and Weng)."""
    wins = _by_opponent(
        tl.sigmoid(-(decisions * slopes + offsets)).clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE), classes
    )
    own, unit = wins.square().sum(1), tl.eye(classes, dtype=wins.dtype)
    form = unit * own[:, None] - wins * wins.mT
    chances = tl.full_like(own, 1 / classes)

    def excess() -> Tensor:
        gradient = (form * chances[:, None]).sum(2)
        return gradient - (gradient * chances).sum(1, keepdim=True)

    for _ in range(_MAX_SWEEPS):
        is_unsettled = excess().abs().amax(1, keepdim=True) >= _TOLERANCE / classes
        if not is_unsettled.any():
            break
        for step in unit:
            chances = chances - excess() / own * step * is_unsettled
            chances = chances / chances.sum(1, keepdim=True)
    return tl.where(own.isnan(), own, chances)
