"""A captured graph as the function that dynamo calls. Each session's first answer is checked."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from onnx_frontend._graph.errors import InputError, ModelError, printable
from onnx_frontend._torch.binding import Binding, Feeds
from onnx_frontend._torch.exporting import Export, exports_of
from onnx_frontend._torch.results import Assembly, Results
from onnx_frontend._torch.sharing import array_of
from onnx_frontend._torch.sizes import Symbols

# How far from PyTorch's a result may be, by the coarsest dtype in use. Far above rounding: it finds faults.
_TOLERANCES = {torch.bfloat16: 0.2, torch.float16: 0.05, torch.float32: 1e-3}
_MAX_SAMPLES = 4
_MAX_REMEMBERED_SIZES = 1024
# A tensor that twice changes within so few runs is state, not a weight, and becomes an input.
_SHORT_LIFE, _MAX_SHORT_LIVES = 10, 2
_preparing = threading.RLock()  # the exporter changes global state

_Key = tuple[Any, ...]  # an export, and the identity of each parameter


def warn_of_fallback(cause: BaseException | str) -> None:
    if isinstance(cause, BaseException) and not isinstance(cause, ModelError | InputError):
        while cause.__cause__:  # the exporter wraps its errors in pages of advice
            cause = cause.__cause__
        cause = f"{type(cause).__name__}: {cause}"
    line = str(cause).strip().partition("\n")[0]
    warnings.warn(
        f"tensorlib leaves a graph to PyTorch: {printable(line, 400)}", RuntimeWarning, stacklevel=1
    )


def _error(got: NDArray[Any], want: NDArray[Any]) -> float:
    """Relative, in the L2 norm, where `want` is finite. For integers, the share that differs."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    if want.dtype.kind in "biu":
        return np.count_nonzero(got != want) / max(want.size, 1)
    if want.dtype != np.float16 and (got != want)[np.isinf(want)].any():  # PyTorch's half overflows sooner
        return np.inf
    is_finite = np.isfinite(want)
    got, want = got[is_finite].astype(np.float64), want[is_finite].astype(np.float64)
    error = np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)
    return float(np.nan_to_num(error, nan=np.inf))


def _modes() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")


class CompiledGraph:
    """One graph serves every module of a class, so there is a session for each set of parameters."""

    def __init__(
        self, graph: torch.fx.GraphModule, traced: Sequence[Any], results: Results, parameters: list[int],
        weights: set[int], is_narrowed: bool,
    ) -> None:  # fmt: skip
        self._graph, self._traced, self._results, self._weights = graph, traced, results, weights
        self._parameters = parameters
        self._sizes = [place for place, each in enumerate(traced) if isinstance(each, torch.SymInt)]
        self._symbols = Symbols(traced[place] for place in self._sizes)
        self._is_narrowed, self._is_refused = is_narrowed, False
        values = (node.meta.get("example_value") for node in graph.graph.nodes)
        dtypes = {getattr(each, "dtype", None) for each in values} | {torch.float16 if is_narrowed else None}
        self._tolerance = max(_TOLERANCES.get(each, _TOLERANCES[torch.float32]) for each in dtypes)
        self._exports = exports_of(graph)
        self._by_sizes: dict[tuple[int, ...], tuple[Export, Assembly]] = {}
        self._bindings: dict[_Key, Binding] = {}
        self._short_lives = Counter[int]()

    def __call__(self, *arguments: Any) -> Any:
        if self._is_refused:
            return self._graph(*arguments)
        sizes = tuple([arguments[place] for place in self._sizes])
        if found := self._by_sizes.get(sizes) or self._known_export(sizes, arguments):
            export, assemble = found
            binding = self._bindings.get(self._key(export, arguments))
            if binding and not binding.watch.changed(arguments):
                try:
                    outputs = binding.run(feeds := binding.feeds(arguments))
                    if binding.is_trusted(feeds, outputs):
                        return assemble(arguments, outputs)
                except (InputError, ModelError):
                    pass  # PyTorch raises its own error if the input is bad, and else ours is reported
        return self._checked_call(sizes, arguments)

    def _key(self, export: Export, arguments: Sequence[Any]) -> _Key:
        return export, *[id(arguments[place]) for place in self._parameters]

    def _known_export(
        self, sizes: tuple[int, ...], arguments: Sequence[Any]
    ) -> tuple[Export, Assembly] | None:
        export = next((each for each in self._exports if each.suits(arguments)), None)
        if export is None:
            return None
        if len(self._by_sizes) >= _MAX_REMEMBERED_SIZES:
            self._by_sizes.clear()
        self._by_sizes[sizes] = found = export, self._results.assembly(self._symbols.evaluator(sizes))
        return found

    def _checked_call(self, sizes: tuple[int, ...], arguments: Sequence[Any]) -> Any:
        """PyTorch goes first, so that whatever the graph does beside computing is done exactly once."""
        modes, random_state = _modes(), torch.get_rng_state()
        expected = self._graph(*arguments)
        with _preparing:
            if self._is_refused:
                return expected
            try:
                if not torch.equal(random_state, torch.get_rng_state()):
                    raise ModelError("it draws random numbers, as Dropout does until eval() is called")
                if modes != _modes():
                    raise ModelError("it switches gradients or autocast on or off for its caller")
                return self._prepared_call(sizes, arguments, expected)
            except Exception as error:  # the exporter raises every kind
                self._is_refused = True
                self._bindings.clear()
                warn_of_fallback(error)
                return expected

    def _prepared_call(self, sizes: tuple[int, ...], arguments: Sequence[Any], expected: Any) -> Any:
        if not any(each.suits(arguments) for each in self._exports):
            if len(self._exports) >= torch._dynamo.config.recompile_limit:
                raise ModelError("the exporter cannot make its sizes dynamic")
            self._exports.append(Export(self._graph, self._traced, self._results.computed, arguments))
        if not (found := self._known_export(sizes, arguments)):
            raise ModelError("its export does not suit the sizes that it was made for")
        export, assemble = found
        wanted = [array_of(expected[number]) for number in self._results.computed]
        binding = self._current_binding(export, arguments)
        samples: list[Feeds] | None = [] if self._is_narrowed else None
        while True:
            is_new = binding is None
            binding = binding or Binding(export, arguments, self._weights, samples)
            outputs = binding.run(feeds := binding.feeds(arguments))
            if (error := max(map(_error, outputs, wanted))) <= self._tolerance:
                binding.found_right(feeds, wanted)
                self._keep(binding, export, arguments)
                return assemble(arguments, outputs)
            if is_new or not 0 < len(binding.samples) < _MAX_SAMPLES:
                precision = " in half" if self._is_narrowed else ""
                raise ModelError(f"its result{precision} differs from PyTorch's by {error:.1e}")
            samples, binding = binding.samples, None  # convert again, with this input among the samples

    def _current_binding(self, export: Export, arguments: Sequence[Any]) -> Binding | None:
        key = self._key(export, arguments)
        binding = self._bindings.get(key)
        if not binding or not (changed := binding.watch.changed(arguments)):
            return binding
        del self._bindings[key]
        if binding.runs < _SHORT_LIFE:
            self._short_lives.update(changed)
        self._weights = self._weights - {x for x in changed if self._short_lives[x] >= _MAX_SHORT_LIVES}
        return None

    def _keep(self, binding: Binding, export: Export, arguments: Sequence[Any]) -> None:
        key = self._key(export, arguments)
        forget = functools.partial(self._bindings.pop, key)
        binding.parameters = [weakref.ref(arguments[place], forget) for place in self._parameters]
        self._bindings[key] = binding
