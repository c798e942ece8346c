"""`torch.compile(model, backend="tensorlib")`: decides whether a captured graph is one for us."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from onnx_frontend._graph.errors import ModelError

try:  # these use PyTorch's private names
    from torch._dynamo.exc import TensorifyScalarRestartAnalysis
    from torch._dynamo.symbolic_convert import TensorifyState
    from torch._subclasses import FakeTensor

    from onnx_frontend._torch.compiled import CompiledGraph, warn_of_fallback
    from onnx_frontend._torch.exporting import forget_exports
    from onnx_frontend._torch.results import Results
    from onnx_frontend._torch.sizes import is_dynamic
except ImportError as error:
    raise ImportError(
        f"the tensorlib backend is tested with torch 2.13, and cannot load with {torch.__version__}: {error}"
    ) from error

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def _traced(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _wants_half(options: Mapping[str, Any]) -> bool:
    if unknown := options.keys() - {"dtype"}:
        raise ValueError(f"the tensorlib backend has one option, 'dtype', and not {sorted(unknown)}")
    if (dtype := options.get("dtype")) not in (None, "float16", torch.float16):
        raise ValueError(f"the tensorlib backend's dtype must be 'float16' or None, not {dtype!r}")
    return dtype is not None


def _fix_float_settings(graph: torch.fx.Graph) -> None:
    """Dynamo may pass a Python float as a tensor. An epsilon has to be a constant, so it traces again."""
    names = set[str]()
    for node in graph.find_nodes(op="call_method", target="item"):
        value = _traced(node)
        is_operand = all(x.target in _ARITHMETIC and isinstance(_traced(x), torch.Tensor) for x in node.users)
        if isinstance(value, torch.SymFloat) and value.node.has_hint() and not is_operand:
            names.update(map(str, value.node._expr.free_symbols))
    if names := {name for name in names if not TensorifyState.should_specialize(name)}:
        for name in names:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def _check_tensors(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    for each in (*inputs, *outputs):
        if not isinstance(each, torch.Tensor):
            continue
        if each.device.type != "cpu":
            raise ModelError(f"it has a tensor on the device {each.device}")
        if (
            type(each) is not FakeTensor
            or each.layout != torch.strided
            or each.is_nested
            or each.is_complex()
        ):
            raise ModelError("it takes or returns a tensor that is sparse, nested, complex or of a subclass")
    # Under no_grad a view of a parameter still says that it requires a gradient.
    wanting = [each for each in outputs if getattr(each, "requires_grad", False)]
    if any(torch.is_grad_enabled() or each.grad_fn for each in wanting):
        raise ModelError("gradients are wanted; call the model under torch.no_grad() if they are not")


def compile_graph(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:  # fmt: skip
    """The `torch_dynamo_backends` entry point. `mode` is Inductor's, and has no effect."""
    is_narrowed = _wants_half(options or {})
    placeholders = graph.graph.find_nodes(op="placeholder")
    inputs, outputs = list(map(_traced, placeholders)), list(map(_traced, graph.graph.output_node().args[0]))
    try:
        _check_tensors(inputs, outputs)
        results = Results(inputs, outputs)
    except ModelError as error:
        warn_of_fallback(error)
        return graph.forward
    if not results.computed:  # sizes, views and writes in place: nothing to gain
        return graph.forward
    _fix_float_settings(graph.graph)
    parameters = {place for place, each in enumerate(example_inputs) if isinstance(each, torch.nn.Parameter)}
    buffers = {
        place
        for place, node in enumerate(placeholders)
        if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    }
    weights = {place for place in parameters | buffers if not is_dynamic(inputs[place])}
    return CompiledGraph(graph, inputs, results, sorted(parameters), weights, is_narrowed)


compile_graph.reset = forget_exports  # type: ignore[attr-defined]  # for torch.compiler.reset()
