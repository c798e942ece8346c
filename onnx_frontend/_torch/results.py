"""A graph's results as PyTorch would leave them: with its strides, and sharing memory where they would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

import tensorlib as tl
from onnx_frontend._graph.errors import ModelError
from onnx_frontend._torch.sharing import tensor_of
from onnx_frontend._torch.sizes import Evaluator, formula_of

# From a call's arguments and the arrays that the session computed, to the graph's results.
Assembly = Callable[[Sequence[Any], Sequence[NDArray[Any]]], tuple[Any, ...]]
_Geometry = tuple[list[int], list[int], int]  # shape, strides and offset


def _sharing_memory(tensor: torch.Tensor, others: Sequence[Any]) -> list[int]:
    memory = tensor.untyped_storage()
    found = [i for i, x in enumerate(others) if isinstance(x, torch.Tensor) and x.untyped_storage() is memory]
    if any(others[i].dtype != tensor.dtype for i in found):
        raise ModelError("it returns a view of memory as another dtype")
    return found


def _geometry(tensor: torch.Tensor) -> _Geometry:
    shape, strides = (list(map(formula_of, each)) for each in (tensor.shape, tensor.stride()))
    return shape, strides, formula_of(tensor.storage_offset())


def _extent(shape: list[int], strides: list[int], offset: int) -> int:
    return offset + 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))


def _filled(view: torch.Tensor, computed: NDArray[Any]) -> torch.Tensor:
    """By our own copy: PyTorch's would wake its threads, which then spin on the cores that ours need."""
    once = tuple(slice(None) if step else slice(1) for step in view.stride())
    tl.from_dlpack(view)[once].copy_(tl.from_numpy(computed)[once])
    return view


class Results:
    """`computed` numbers those that need a session. The others are sizes, or views of an argument."""

    def __init__(self, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        self._formulas = [_geometry(x) if isinstance(x, torch.Tensor) else formula_of(x) for x in results]
        self._starts: dict[int, Any] = {}
        self._views: dict[int, int] = {}
        self._groups: list[list[int]] = []
        self.computed: list[int] = []
        for number, result in enumerate(results):
            if not isinstance(result, torch.Tensor):
                continue
            if len(bases := _sharing_memory(result, arguments)) > 1:
                raise ModelError("it returns a view of memory that several of its inputs share")
            if bases:
                self._views[number] = bases[0]
                self._starts[bases[0]] = formula_of(arguments[bases[0]].storage_offset())
                continue
            self.computed.append(number)
            if (group := _sharing_memory(result, results))[0] == number:
                self._groups.append(group)

    def assembly(self, evaluate: Evaluator) -> Assembly:
        known: list[Any] = [
            (list(map(evaluate, each[0])), list(map(evaluate, each[1])), evaluate(each[2]))
            if isinstance(each, tuple)
            else evaluate(each)
            for each in self._formulas
        ]
        starts = {place: evaluate(start) for place, start in self._starts.items()}

        def assemble(arguments: Sequence[Any], arrays: Sequence[NDArray[Any]]) -> tuple[Any, ...]:
            results, computed = list(known), dict(zip(self.computed, arrays, strict=True))
            for number, place in self._views.items():
                (shape, strides, offset), base = known[number], arguments[place].detach()
                results[number] = base.as_strided(
                    shape, strides, base.storage_offset() + offset - starts[place]
                )
            for number, array in computed.items():
                if list(array.shape) != known[number][0]:
                    raise ModelError(f"its export gives the shape {list(array.shape)} for {known[number][0]}")
            for group in self._groups:
                first = tensor_of(computed[group[0]])
                if len(group) == 1 and list(first.stride()) == known[group[0]][1]:
                    results[group[0]] = first
                    continue
                memory = first.new_empty(max(_extent(*known[x]) for x in group))
                for number in group:
                    results[number] = _filled(memory.as_strided(*known[number]), computed[number])
            return tuple(results)

        return assemble
