"""Ensembles of decision trees. Every kind of test is rewritten as `x <= threshold`, the kernel's only one."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tensorlib._core import dispatch
from tensorlib._core.arrays import Array
from tensorlib._core.copying import dense
from tensorlib._core.dtypes import float32, float64
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import dense_layout
from tensorlib._core.runtime import ffi, lib
from tensorlib._core.tensor import Tensor, layout_in

__all__ = ["DecisionTrees", "tree_scores"]

dispatch.register_float32_only("tree_scores", native=True)

# A test's code, with both bits flipped, is that of its opposite.
_STRICT, _NEGATED, _MEMBER = 1, 2, 4
_TESTS = {"<=": 0, "<": _STRICT, ">=": _NEGATED, ">": _NEGATED | _STRICT, "in": _MEMBER}
_REDUCTIONS = {"sum": lib.TL_VOTES_SUM, "min": lib.TL_VOTES_MIN, "max": lib.TL_VOTES_MAX}
_MAX_COUNT = 1 << 26  # nodes are found by 32-bit offsets in bytes

# A branch as the kernel has it: feature, threshold, the next node if false and if true.
_Branch = tuple[int, float, int, int]


def _indices(what: str, values: Any, low: int, end: int) -> Array:
    array = np.array(values, np.float64).reshape(len(values))
    if (wrong := array[(array < low) | (array >= end) | (array != np.floor(array))]).size:
        raise ValueError(f"DecisionTrees: {what} must be from {low} to {end - 1}, not {wrong[0]:.15g}")
    return array.astype(np.int64)


def _check_acyclic(children: Array) -> None:
    if ((children < 0) | (children > np.arange(len(children))[:, None])).all():
        return
    try:
        graphlib.TopologicalSorter(dict(enumerate(children.tolist()))).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"DecisionTrees: branch {error.args[1][0]} leads back to itself") from None


def _just_below(values: Any) -> Array:
    """Nothing is below minus infinity, and nothing is at most NaN."""
    with np.errstate(all="ignore"):
        return np.where(np.equal(values, -np.inf), np.nan, np.nextafter(values, -np.inf))


def _search(
    feature: int, members: Collection[float], ends: Sequence[int], added: list[_Branch], first: int
) -> int:
    """Adds a binary search, numbered from `first`, which leads to ends[1] for a member. Returns its root."""
    values = np.array(sorted({each for each in members if not math.isnan(each)}), np.float64)
    bounds = np.stack([_just_below(values), values], 1).ravel().tolist()

    def between(low: int, high: int) -> int:
        if low == high:
            return ends[low % 2]
        middle = (low + high) // 2
        added.append((feature, bounds[middle], between(middle + 1, high), between(low, middle)))
        return first + len(added) - 1

    return between(0, len(bounds))


class DecisionTrees:
    """A forest, checked and laid out for `tree_scores`.

    Branch i tests the column `features[i]` against `thresholds[i]`, by "<=", "<", ">=" or ">", or asks
    whether it is "in" `members[i]`. A NaN passes where `nan_passes` says so. In `roots`, `if_true` and
    `if_false`, n names a branch and `~n` a leaf. `votes` holds (leaf, target, weight), any number per leaf.
    """

    def __init__(
        self, *, roots: Sequence[int], features: Sequence[int], tests: Sequence[str],
        thresholds: Sequence[float], if_true: Sequence[int], if_false: Sequence[int],
        votes: Sequence[tuple[int, int, float]], leaf_count: int, target_count: int,
        nan_passes: Sequence[int] | None = None, members: Mapping[int, Collection[float]] | None = None,
    ) -> None:  # fmt: skip
        count = len(features)
        flips = np.zeros(count, bool) if nan_passes is None else np.array(nan_passes, bool)
        if {len(tests), len(thresholds), len(if_true), len(if_false), len(flips)} != {count}:
            raise ValueError(
                f"DecisionTrees: each of {count} branches needs a test, a threshold and two children"
            )
        if unknown := set(tests) - _TESTS.keys():
            raise ValueError(f"DecisionTrees: a test is one of {list(_TESTS)}, not {unknown.pop()!r}")
        _indices("the numbers of leaves and of targets", [leaf_count, target_count], 1, _MAX_COUNT)
        self._roots = _indices("roots", roots, -leaf_count, count)
        columns = _indices("features", features, 0, _MAX_COUNT)
        children = np.stack([_indices("children", x, -leaf_count, count) for x in (if_false, if_true)], 1)
        _check_acyclic(children)
        self._feature_count = int(columns.max(initial=0)) + 1
        self._leaf_count, self._target_count = leaf_count, target_count
        self._take_votes(votes)

        codes, limits = np.array([_TESTS[test] for test in tests], np.int8), np.array(thresholds, np.float64)
        added: list[_Branch] = []
        for i in np.flatnonzero(codes == _MEMBER).tolist():
            if members is None or i not in members:
                raise ValueError(f"DecisionTrees: branch {i} has no members")
            ends = children[i].tolist()
            children[i] = ends[int(flips[i])], _search(features[i], members[i], ends, added, count)
            codes[i], limits[i], flips[i] = _TESTS["<="], np.inf, False  # this sets the NaNs apart
        # A NaN fails every test, so where it is to pass, the opposite test is made.
        codes[flips], children[flips] = codes[flips] ^ (_STRICT | _NEGATED), children[flips, ::-1]
        always = flips & np.isnan(limits)
        limits = np.where(codes & _NEGATED, -limits, limits)
        limits = np.where(always, np.inf, np.where(codes & _STRICT, _just_below(limits), limits))
        columns[codes & _NEGATED > 0] += self._feature_count
        self._column_count = self._feature_count * (2 if (codes & _NEGATED).any() else 1)

        leaves = np.zeros((leaf_count, 4))
        leaves[:, 2:] = np.arange(-leaf_count, 0)[:, None]
        self._table = np.concatenate([leaves, np.c_[columns, limits, children], np.reshape(added, (-1, 4))])
        _indices("the number of nodes", [len(self._table)], 1, _MAX_COUNT)
        self._laid_out: dict[Any, tuple[Array, Array]] = {}

    def _take_votes(self, votes: Sequence[tuple[int, int, float]]) -> None:
        leaves = _indices("the leaves of votes", [vote[0] for vote in votes], 0, self._leaf_count)
        targets = _indices("the targets of votes", [vote[1] for vote in votes], 0, self._target_count)
        weights = np.array([vote[2] for vote in votes], np.float64)
        if np.isnan(weights).any():
            raise ValueError("DecisionTrees: a vote's weight is NaN")
        order = np.argsort(leaves, kind="stable")
        firsts = np.searchsorted(leaves[order], np.arange(self._leaf_count + 1))
        self._votes = firsts.astype(np.int32), targets[order].astype(np.int32), weights[order]

    def _nodes_and_roots(self, element: type[np.floating[Any]]) -> tuple[Array, Array]:
        if element not in self._laid_out:
            fields = [("threshold", element), ("column", np.int32), ("next", np.int32, 2)]
            nodes, limits = np.zeros(len(self._table), np.dtype(fields, align=True)), self._table[:, 1]
            with np.errstate(all="ignore"):  # rounding down changes no test's outcome
                rounded = limits.astype(element)
                nodes["threshold"] = np.where(rounded > limits, np.nextafter(rounded, -np.inf), rounded)
            nodes["column"], nodes["next"] = self._table[:, 0], self._table[:, 2:] * nodes.itemsize
            self._laid_out.setdefault(element, (nodes, (self._roots * nodes.itemsize).astype(np.int32)))
        return self._laid_out[element]

    def __repr__(self) -> str:
        return f"<DecisionTrees: {len(self._roots)} trees, {self._leaf_count} leaves>"


def tree_scores(input: Tensor, trees: DecisionTrees, reduce: Literal["sum", "min", "max"] = "sum") -> Tensor:
    """For each row and target, the sum, least or greatest of the votes of the leaves that the row reaches.

    A target without a vote scores 0. Scores are float64 for float64 input, and otherwise float32.
    """
    layout = layout_in("tree_scores", input)
    if not isinstance(trees, DecisionTrees):
        raise TypeError(f"tree_scores: trees must be DecisionTrees, not a {type(trees).__name__}")
    if reduce not in _REDUCTIONS:
        raise ValueError(f"tree_scores: reduce is one of {list(_REDUCTIONS)}, not {reduce!r}")
    if input.ndim != 2 or input.shape[1] < trees._feature_count:
        raise RuntimeError(
            f"tree_scores: the trees need rows of {trees._feature_count} features, not {layout}"
        )
    dtype, element = (float64, np.float64) if input.dtype is float64 else (float32, np.float32)
    rows = dense(input, dtype)
    nodes, roots = trees._nodes_and_roots(element)
    firsts, targets, weights = trees._votes
    native = ffi.new("tl_tree_scores_plan *", (
        dtype._code, _REDUCTIONS[reduce], *rows.shape, trees._feature_count, trees._column_count, len(roots),
        trees._target_count, ffi.from_buffer(nodes) + trees._leaf_count * nodes.itemsize,
        *(ffi.from_buffer("int32_t[]", each) for each in (roots, firsts, targets)),
        ffi.from_buffer("double[]", weights),
    ))  # fmt: skip
    scores = dense_layout(dtype, (rows.shape[0], trees._target_count))
    return launch(Plan("tree_scores", native, scores, trees), rows)
