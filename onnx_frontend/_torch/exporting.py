"""PyTorch's exporter, on a graph that dynamo captured. Weights stay inputs, so an export outlives them."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from onnx import ModelProto
from torch.export import Dim
from torch.export.graph_signature import OutputKind
from torch.utils._pytree import tree_leaves

from onnx_frontend._graph.errors import ModelError
from onnx_frontend._torch.composites import COMPOSITES
from onnx_frontend._torch.editing import state_equal_sizes, untie_tables
from onnx_frontend._torch.sizes import Assumptions, is_dynamic

_OPSET = 23  # the first with Attention


class _Interpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return COMPOSITES.get(target, target)(*args, **kwargs)


class _Exportable(torch.nn.Module):
    """Dynamo passes each size as an argument of its own. The exporter has to see where it comes from."""

    def __init__(self, graph: torch.fx.GraphModule, traced: Sequence[Any], results: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.results, self.count = graph, results, len(traced)
        axes = {
            str(size): (place, axis)
            for place, each in enumerate(traced)
            if isinstance(each, torch.Tensor)
            for axis, size in enumerate(each.shape)
        }
        self.sizes = {
            place: axes[str(each)]
            for place, each in enumerate(traced)
            if isinstance(each, torch.SymInt) and str(each) in axes
        }
        self.places = [place for place in range(self.count) if place not in self.sizes]

    def forward(self, given: list[Any]) -> list[Any]:
        values = dict(zip(self.places, given, strict=True))
        values |= {place: values[tensor].shape[axis] for place, (tensor, axis) in self.sizes.items()}
        interpreter = _Interpreter(self.graph)
        interpreter.extra_traceback = False
        outputs = interpreter.run(*(values[place] for place in range(self.count)))
        return [outputs[number] for number in self.results]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's advice is about a call that the user did not write."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _dynamic_axes(traced: Any, actual: Any) -> Any:
    if isinstance(traced, torch.Tensor):
        return {axis: Dim.AUTO for axis, size in enumerate(traced.shape) if is_dynamic(size)}
    return Dim.AUTO if is_dynamic(traced) and actual >= 0 else None  # it takes every number for a size


class Export:
    """An ONNX model of some of a graph's results. `places` says which argument each of its inputs is."""

    def __init__(
        self, graph: torch.fx.GraphModule, traced: Sequence[Any], results: Sequence[int],
        arguments: Sequence[Any],
    ) -> None:  # fmt: skip
        module = _Exportable(graph, traced, results)
        self._dynamic = [place for place in module.places if is_dynamic(traced[place])]
        given = [arguments[place] for place in module.places]
        axes = [_dynamic_axes(traced[place], arguments[place]) for place in module.places]
        with _quiet(), torch.no_grad():
            program = torch.export.export(module, (given,), dynamic_shapes=(axes,))
            exported = torch.onnx.export(program, opset_version=_OPSET, verbose=False)
        assert exported is not None and exported.exported_program is not None
        signature = exported.exported_program.graph_signature
        if any(each.kind is not OutputKind.USER_OUTPUT for each in signature.output_specs):
            raise ModelError("it writes to an input or a buffer, as BatchNorm does until eval() is called")
        self.model: ModelProto = exported.model_proto
        inputs = program.graph.find_nodes(op="placeholder")
        inputs = inputs[len(inputs) - len(given) :]  # the graph's own constants come first
        places = {node.name: place for node, place in zip(inputs, module.places, strict=True)}
        self.places = {each.name: places[each.name] for each in self.model.graph.input}
        self.places |= {twin: places[name] for twin, name in untie_tables(self.model.graph).items()}
        state_equal_sizes(self.model.graph)
        self._assumptions = Assumptions(
            node.meta["val"] for node in inputs if places[node.name] in self._dynamic
        )

    def suits(self, arguments: Sequence[Any]) -> bool:
        """The exporter may assume more about sizes than dynamo did, and ONNX keeps no record of that."""
        return self._assumptions.hold_for(arguments[place] for place in self._dynamic)


class Exports(list[Export]):
    """Those of one computation, which dynamo may capture twice: it does so for convolutions at batch 16."""


_shared = WeakValueDictionary[Any, Exports]()
forget_exports = _shared.clear


def exports_of(graph: torch.fx.GraphModule) -> Exports:
    nodes = graph.graph.nodes
    if any(node.op in ("get_attr", "call_module") for node in nodes):  # the code does not show what they hold
        return Exports()
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    kinds = [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else x for x in values]
    strides = [x.stride() for x in values if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    return _shared.setdefault(
        (graph.code, str((kinds, strides)), *(node.target for node in nodes)), Exports()
    )
