"""Linear classifiers and regressors."""

from __future__ import annotations

from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import expansion
from onnx_frontend._graph.stand_ins import ML
from onnx_frontend.ops.ml._scores import (
    Transform,
    best_label,
    label_by_threshold,
    labels_of,
    matrix,
    numbers,
    rows_of,
    transformed,
    with_first_class,
)


def linear_scores(
    builder: Builder, x: Value, coefficients: tuple[float, ...], intercepts: tuple[float, ...], count: int
) -> Value:
    if len(intercepts) not in (0, count):
        raise ValueError(f"it has {len(intercepts)} intercepts for {count} scores")
    weight = numbers(builder, matrix("coefficients", coefficients, count))
    return builder.node(
        "Linear", rows_of(builder, x), weight, numbers(builder, intercepts) if intercepts else None
    )


@expansion("LinearRegressor", domain=ML)
def linear_regressor(
    builder: Builder, x: Value, *, coefficients: tuple[float, ...], intercepts: tuple[float, ...] = (),
    targets: int = 1, post_transform: Transform = "NONE",
) -> Value:  # fmt: skip
    return transformed(builder, linear_scores(builder, x, coefficients, intercepts, targets), post_transform)


@expansion("LinearClassifier", domain=ML)
def linear_classifier(
    builder: Builder, x: Value, *, coefficients: tuple[float, ...], intercepts: tuple[float, ...] = (),
    classlabels_strings: tuple[str, ...] = (), classlabels_ints: tuple[int, ...] = (), multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> list[Value]:  # fmt: skip
    labels = labels_of(builder, classlabels_strings, classlabels_ints)
    classes = len(labels.constant)
    has_one_score = classes == 2 and (len(intercepts) == 1 or (x.shape or ())[-1:] == (len(coefficients),))
    scores = linear_scores(builder, x, coefficients, intercepts, 1 if has_one_score else classes)
    if not has_one_score:
        return [best_label(builder, labels, scores), transformed(builder, scores, post_transform)]
    both = with_first_class(builder, scores, post_transform in ("NONE", "PROBIT"))
    return [label_by_threshold(builder, labels, scores, 0), transformed(builder, both, post_transform)]
