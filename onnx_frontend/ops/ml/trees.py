"""Ensembles of decision trees, in the form of opset 5 and in the two older ones."""

from __future__ import annotations

import itertools
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.errors import quoted
from onnx_frontend._graph.ir import Value
from onnx_frontend._graph.operator import INTERNAL, expansion, op
from onnx_frontend._graph.stand_ins import ML
from onnx_frontend.ops._rules import leading_size
from onnx_frontend.ops.casts import cast
from onnx_frontend.ops.ml._scores import (
    Transform,
    best_label,
    label_by_threshold,
    labels_of,
    numbers,
    rows_of,
    transformed,
    with_first_class,
)
from tensorlib import Tensor

# Opset 5 numbers these, and the transforms, in the same order.
Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_TESTS = {
    "BRANCH_LEQ": "<=", "BRANCH_LT": "<", "BRANCH_GTE": ">=", "BRANCH_GT": ">", "BRANCH_EQ": "in",
    "BRANCH_NEQ": "in", "BRANCH_MEMBER": "in",
}  # fmt: skip


@op(
    "TreeScores",
    domain=INTERNAL,
    kernel="tree_scores",
    shape=lambda node: (leading_size(node), node.get("targets")),
)
def tree_scores(x: Tensor, *, trees: tl.DecisionTrees, reduce: Any, targets: int) -> Tensor:
    return tl.tree_scores(x, trees, reduce)


def _listed(attributes: Mapping[str, Any], name: str) -> Sequence[Any]:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return given.reshape(-1).tolist() if isinstance(given, Tensor) else given


def _table(attributes: Mapping[str, Any], prefix: str, *names: str) -> list[tuple[Any, ...]]:
    """The rows of attributes that are columns."""
    columns = [_listed(attributes, f"{prefix}_{name}") for name in names]
    for name, column in zip(names, columns, strict=True):
        if name == "missing_value_tracks_true" and not column:
            columns[names.index(name)] = (0,) * len(columns[0])
        elif len(column) != len(columns[0]):
            raise ValueError(
                f"it has {len(columns[0])} {prefix}_{names[0]} and {len(column)} {prefix}_{name}"
            )
    return list(zip(*columns, strict=True))


def _scores(
    builder: Builder, x: Value, branches: Sequence[tuple[Any, ...]], aggregate: Aggregate,
    sets: Sequence[Sequence[float]] = (), **forest: Any,
) -> Value:  # fmt: skip
    """A branch is its mode, feature, threshold, whether NaN passes, and its children if true and if false."""
    modes, features, thresholds, nan_passes, if_true, if_false = (
        [each[i] for each in branches] for i in range(6)
    )
    if unknown := set(modes) - _TESTS.keys():
        raise ValueError(f"a node's mode is {quoted(unknown.pop())}")
    if modes.count("BRANCH_MEMBER") != len(sets):
        raise ValueError(f"{modes.count('BRANCH_MEMBER')} nodes test membership, of {len(sets)} sets")
    members, unused = {}, iter(sets)
    for i, mode in enumerate(modes):
        if _TESTS[mode] == "in":
            members[i] = next(unused) if mode == "BRANCH_MEMBER" else [thresholds[i]]
        if mode == "BRANCH_NEQ":  # which is true of a NaN
            if_true[i], if_false[i], nan_passes[i] = if_false[i], if_true[i], False
    trees = tl.DecisionTrees(
        features=features, tests=[_TESTS[mode] for mode in modes], thresholds=thresholds, if_true=if_true,
        if_false=if_false, nan_passes=nan_passes, members=members, **forest,
    )  # fmt: skip
    rows = rows_of(builder, x, tl.float64 if x.dtype is tl.float64 else tl.float32)
    if rows.shape and isinstance(rows.shape[1], int) and max(features, default=0) >= rows.shape[1]:
        raise ValueError(f"a node tests feature {max(features, default=0)} of {x}")
    reduce = "sum" if aggregate == "AVERAGE" else aggregate.lower()
    scores = builder.node("TreeScores", rows, trees=trees, reduce=reduce, targets=forest["target_count"])
    if aggregate == "AVERAGE":
        return builder.node("Div", scores, numbers(builder, len(forest["roots"]), scores.dtype))
    return scores


def _numbered(name: str, options: Sequence[Any], number: int) -> Any:
    if not 0 <= number < len(options):
        raise ValueError(f"{name} is {number}, not from 0 to {len(options) - 1}")
    return options[number]


@expansion("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(
    builder: Builder, x: Value, *, tree_roots: tuple[int, ...], n_targets: int, aggregate_function: int = 1,
    post_transform: int = 0, **attributes: Any,
) -> Value:  # fmt: skip
    nodes = _table(
        attributes, "nodes", "modes", "featureids", "splits", "missing_value_tracks_true", "truenodeids",
        "trueleafs", "falsenodeids", "falseleafs",
    )  # fmt: skip
    if any(min(node[4], node[6]) < 0 for node in nodes) or min(tree_roots, default=0) < 0:
        raise ValueError("a node's number is negative")
    modes = list(_TESTS)
    branches = [
        (_numbered("a node's mode", modes, mode), *test, ~yes if yes_ends else yes, ~no if no_ends else no)
        for mode, *test, yes, yes_ends, no, no_ends in nodes
    ]
    sets: list[list[float]] = [[]]
    for value in _listed(attributes, "membership_values"):  # a NaN ends each
        sets.append([]) if math.isnan(value) else sets[-1].append(value)
    votes = [(leaf, *vote) for leaf, vote in enumerate(_table(attributes, "leaf", "targetids", "weights"))]
    scores = _scores(
        builder, x, branches, _numbered("aggregate_function", typing.get_args(Aggregate), aggregate_function),
        sets if sets[-1] else sets[:-1], roots=tree_roots, votes=votes, leaf_count=len(votes),
        target_count=n_targets,
    )  # fmt: skip
    transform = _numbered("post_transform", typing.get_args(Transform), post_transform)
    return cast(builder, transformed(builder, scores, transform), x.dtype)


def _older_scores(
    builder: Builder, x: Value, attributes: Mapping[str, Any], prefix: str, count: int, aggregate: Aggregate
) -> Value:
    """Leaves are listed among the nodes, and each node is named by its tree and a number within that."""
    nodes = _table(
        attributes, "nodes", "treeids", "nodeids", "modes", "featureids", "values",
        "missing_value_tracks_true", "truenodeids", "falsenodeids",
    )  # fmt: skip
    branch_numbers, leaf_numbers = itertools.count(), itertools.count(-1, -1)
    places = {node[:2]: next(leaf_numbers if node[2] == "LEAF" else branch_numbers) for node in nodes}
    if len(places) < len(nodes):
        raise ValueError("two nodes of a tree have the same number")
    try:
        branches = [
            (*test, places[tree, yes], places[tree, no])
            for tree, _, *test, yes, no in nodes
            if test[0] != "LEAF"
        ]
        listed = _table(attributes, prefix, "treeids", "nodeids", "ids", "weights")
        votes = [(~places[tree, node], target, weight) for tree, node, target, weight in listed]
    except KeyError as error:
        raise ValueError("tree {} has no node {}".format(*error.args[0])) from None
    children, roots = {child for branch in branches for child in branch[-2:]}, dict[int, int]()
    for (tree, _), place in places.items():
        if place not in children:
            roots.setdefault(tree, place)
    scores = _scores(
        builder, x, branches, aggregate, roots=list(roots.values()), leaf_count=len(nodes) - len(branches),
        votes=[vote for vote in votes if vote[0] >= 0],  # old exporters give branches weights too
        target_count=count,
    )  # fmt: skip
    if not (base := _listed(attributes, "base_values")):
        return scores
    if len(base) not in (1, count):
        raise ValueError(f"it has {len(base)} base_values for {count} scores")
    return builder.node("Add", scores, numbers(builder, base, scores.dtype))


@expansion("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    builder: Builder, x: Value, *, n_targets: int = 1, aggregate_function: Aggregate = "SUM",
    post_transform: Transform = "NONE", **attributes: Any,
) -> Value:  # fmt: skip
    scores = _older_scores(builder, x, attributes, "target", n_targets, aggregate_function)
    return cast(builder, transformed(builder, scores, post_transform), tl.float32)


@expansion("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    builder: Builder, x: Value, *, classlabels_strings: tuple[str, ...] = (),
    classlabels_int64s: tuple[int, ...] = (), post_transform: Transform = "NONE", **attributes: Any,
) -> list[Value]:  # fmt: skip
    """Of two classes, exporters score only the second, mostly as number 0: by chances or by margins."""
    labels = labels_of(builder, classlabels_strings, classlabels_int64s)
    classes, scored = len(labels.constant), set(_listed(attributes, "class_ids"))
    has_one_column = classes == 2 and scored == {0} and len(_listed(attributes, "base_values")) < 2
    scores = _older_scores(builder, x, attributes, "class", 1 if has_one_column else classes, "SUM")
    if classes == 2 and len(scored) == 1:
        are_chances = post_transform in ("NONE", "PROBIT") and min(_listed(attributes, "class_weights")) >= 0
        column = builder.node("Gather", scores, numbers(builder, list(scored), tl.int64), axis=1)
        label = label_by_threshold(builder, labels, column, 0.5 if are_chances else 0)
        scores = with_first_class(builder, scores, are_chances) if has_one_column else scores
    else:
        label = best_label(builder, labels, scores)
    return [label, cast(builder, transformed(builder, scores, post_transform), tl.float32)]
