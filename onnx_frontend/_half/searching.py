"""Finds few nodes and weights whose staying in float32 brings a model within a tolerance.

Errors of separate roundings add as squares do, and no node's share shows until the model has run. So the
search starts with every candidate wide, and narrows stretches of the graph, the longest first. A stretch that
costs too much is split. What it returns has always been run.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from onnx import ModelProto

from onnx_frontend._display.progress import Progress
from onnx_frontend._half.comparing import Comparison, Errors
from onnx_frontend._half.limits import DEFAULT_TOLERANCE
from onnx_frontend._half.outskirts import LOSSLESS
from onnx_frontend._half.precision import Precision
from onnx_frontend._half.rewriting import rewritten
from onnx_frontend._loading.wiring import WiredNode

_Item = TypeVar("_Item")
# Other inputs will err more than the samples did, so a search begins above this share of the tolerance.
AIM = 0.5
# A larger error is magnified rounding, which varies so much with the input that it needs a wider margin.
_ORDINARY_ERROR = 5e-3
# Each trial loads the model, so a large graph gets fewer. Nodes and weights each get that many.
_FEWEST_TRIALS, _MOST_TRIALS, _NODES_IN_ALL_TRIALS = 20, 64, 40_000


class Found(NamedTuple):
    precision: Precision
    errors: Errors
    culprits: tuple[str, ...] = ()  # the nodes and weights that the search kept


def _allowance(tolerance: float) -> float:
    """The error that the weights may add, and then the nodes."""
    return max(min(tolerance * AIM, _ORDINARY_ERROR), tolerance * AIM**2)


def _fewest(
    label: str, items: Sequence[_Item], sizes: Sequence[int], trial: Callable[[list[_Item]], Errors],
    errors: Errors, tolerance: float, limit: int,
) -> tuple[list[_Item], Errors]:  # fmt: skip
    """`trial` keeps some items wide. With all of them it gives `errors`, and with none too much."""
    wide, trials = set(range(len(items))), 0
    budget = min(errors.worst**2 + _allowance(tolerance) ** 2, tolerance**2)
    failed = [(0, range(len(items)))] if len(items) > 1 else []
    with Progress(label, limit) as progress:
        while failed and trials < limit:
            whole = heapq.heappop(failed)[1]
            halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
            for part in halves:
                # If the first half was harmless, the second is not.
                if part is halves[0] or halves[0].start in wide:
                    found, trials = trial([items[i] for i in sorted(wide.difference(part))]), trials + 1
                    progress.advance()
                    # A stretch may take half of what is left, so that the later ones still get some.
                    if found.worst**2 <= (min(errors.worst**2, budget) + budget) / 2:
                        wide, errors = wide.difference(part), found
                        continue
                if len(part) > 1:
                    order = part.start - len(items) * sum(sizes[i] for i in part)
                    heapq.heappush(failed, (order, part))
    return [items[i] for i in sorted(wide)], errors


def search(start: Precision, comparison: Comparison, tolerance: float) -> tuple[Errors, Found]:
    """The errors before the search, and its result. That is above the tolerance if nothing can meet it.

    A session's fusions hide roundings that other engines make, so the model is first held to the tolerance
    node by node. The result's errors are a session's.
    """
    first = comparison.errors(rewritten(start.keeping()), is_fused=False)
    found = Found(start.keeping(), first)
    if first.worst > tolerance * AIM:
        found = _searched(found, functools.partial(comparison.quiet_errors, is_fused=False), tolerance)
    found = found._replace(errors=comparison.errors(rewritten(found.precision)))
    if found.errors.worst > tolerance:
        first = max(first, found.errors, key=lambda each: each.worst)
        found = _searched(found, comparison.quiet_errors, tolerance)
    return first, found


def _searched(given: Found, run: Callable[[ModelProto], Errors], tolerance: float) -> Found:
    start, flat = given.precision, given.precision.flat
    limit = min(max(_NODES_IN_ALL_TRIALS // (len(flat.nodes) or 1), _FEWEST_TRIALS), _MOST_TRIALS)

    def trial(nodes: Sequence[WiredNode], weights: Sequence[str]) -> Errors:
        return run(rewritten(start.keeping(nodes, weights)))

    nodes = [
        node
        for node in flat.nodes
        if node not in start.wide
        and any(map(start.is_float, node.outputs))
        and (node.kind not in LOSSLESS or node.kind == "Cast" or _reads_small_constant(start, node))
    ]
    weights: list[str] = []
    if (errors := trial(nodes, ())).worst > _allowance(tolerance):
        read = (name for node in flat.nodes for name in node.inputs)
        weights = list(dict.fromkeys(filter(start.is_halved_weight, read)))
        halved, errors = errors, trial(nodes, weights) if weights else errors
        if errors.worst > tolerance:  # out of reach, but a sound model is still better than a broken one
            tolerance = max(2 * errors.worst, DEFAULT_TOLERANCE)
        if given.errors.worst <= min(tolerance, 2 * errors.worst):  # there is little to gain
            return given
        if halved.worst <= max(_allowance(tolerance), errors.worst):
            weights, errors = [], halved
        sizes = [math.prod(flat.constants[name].dims) for name in weights]
        weights, errors = _fewest(
            "searching weights", weights, sizes, lambda kept: trial(nodes, kept), errors, tolerance, limit
        )
        readers = {node for name in weights for node in flat.consumers[name]}
        nodes = [node for node in nodes if node not in readers]
        if weights and (alone := trial((), weights)).worst <= max(errors.worst, _allowance(tolerance)):
            nodes, errors = [], alone
    nodes, errors = _fewest(
        "searching nodes",
        nodes,
        [1] * len(nodes),
        lambda kept: trial(kept, weights),
        errors,
        tolerance,
        limit,
    )
    culprits = (*given.culprits, *weights, *(node.proto.name for node in nodes))
    return Found(start.keeping(nodes, weights), errors, culprits)


def _reads_small_constant(precision: Precision, node: WiredNode) -> bool:
    """That is rounded with the node, even if the node only moves it."""
    constants = filter(precision.is_float, precision.flat.constants.keys() & node.inputs)
    return not all(map(precision.is_halved_weight, constants))
