"""A plot of a model's ranges against half's limits, and of the error that each node adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnx_frontend._graph.errors import printable
from onnx_frontend._half.limits import LARGEST, SMALLEST_NORMAL, SMALLEST_SUBNORMAL

if TYPE_CHECKING:
    from onnx_frontend._half.diagnosis import NodeReport

# Masks of 3e38 would squeeze everything else into a line, so such points are drawn at the edge.
_LOWEST, _HIGHEST = 1e-10, 1e12
_LEAST_ERROR = 1e-4  # a little under that of one rounding


def new_axes(is_shown: bool) -> Any:
    """Only a figure that is shown goes through pyplot, which may need a display."""
    try:
        from matplotlib import figure, pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install 'tensorlib[plots]'") from error
    make: Any = pyplot.figure if is_shown else figure.Figure
    return make(figsize=(10, 4), layout="constrained").add_subplot()


def plot_ranges(nodes: Sequence[NodeReport], first_break: NodeReport | None, axes: Any) -> Any:
    axes = axes or new_axes(is_shown=True)
    points = {each: (i, min(max(each.magnitude, _LOWEST), _HIGHEST)) for i, each in enumerate(nodes)}
    groups = [
        ("half", "tab:blue", ".", [x for x in nodes if not x.protection and not x.breaks]),
        ("kept in float32", "tab:gray", ".", [x for x in nodes if x.protection]),
        ("breaks in half", "tab:red", "x", [x for x in nodes if x.breaks and x.problem != "loses digits"]),
        ("loses digits", "tab:orange", "D", [x for x in nodes if x.breaks and x.problem == "loses digits"]),
    ]
    for label, colour, marker, members in groups:
        if shown := [points[each] for each in members if each.magnitude]:
            axes.scatter(*zip(*shown, strict=True), s=18, color=colour, marker=marker, label=label)
    limits = (
        ("largest half", LARGEST, "-"),
        ("smallest normal", SMALLEST_NORMAL, "--"),
        ("smallest half", SMALLEST_SUBNORMAL, ":"),
    )
    for label, limit, style in limits:
        axes.axhline(limit, color="black", linestyle=style, linewidth=1, label=label)
    if first_break:
        axes.annotate(
            printable(first_break.name, 60), points[first_break], (8, 12), textcoords="offset points",
            arrowprops={"arrowstyle": "-"}, parse_math=False, usetex=False,
        )  # fmt: skip
    axes.set(yscale="log", xlabel="result, in running order", ylabel="largest magnitude")
    errors = axes.twinx()
    heights = [_LEAST_ERROR if x.protection else min(max(x.error, _LEAST_ERROR), 1) for x in nodes]
    bars = errors.vlines(range(len(nodes)), _LEAST_ERROR, heights, color="tab:orange", alpha=0.3)
    errors.set(yscale="log", ylim=(_LEAST_ERROR, 1), ylabel="added error")
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(
        [*handles, bars], [*labels, "added error"], loc="upper left", bbox_to_anchor=(1.12, 1), frameon=False
    )
    return axes
