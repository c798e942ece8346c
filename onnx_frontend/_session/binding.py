"""IOBinding: inputs and outputs that stay attached to a session from run to run."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnx_frontend._graph.errors import InputError, quoted
from onnx_frontend._graph.runtime_errors import BindingError
from onnx_frontend._session.options import RunOptions
from onnx_frontend._session.values import ElementType, OrtValue, array_at, check_device, unwrapped

if TYPE_CHECKING:
    from onnx_frontend._session.session import InferenceSession


def _layout(value: Any) -> tuple[Any, ...] | None:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else None


def _start(value: Any) -> int | None:
    return value.ctypes.data if isinstance(value, np.ndarray) and value.flags.aligned else None


def _described(value: Any) -> str:
    return f"{value.dtype} of shape {list(value.shape)}" if _layout(value) else "no tensor"


def _check_name(name: str, known: Container[str], kind: str) -> None:
    if name not in known:
        raise BindingError(f"the model has no {kind} {quoted(name)}")


class IOBinding:
    """A session's inputs and outputs, for `run_with_iobinding`. Bound memory is read anew by every run.

    Where one buffer is bound as a cache's past and as its present, attention appends to it in place.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._input_names = {*session._input_names, *session._model.overridable}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}
        self._buffers: dict[str, NDArray[Any]] = {}  # the outputs whose memory the caller gave
        self._input_starts: dict[str, int | None] = {}
        self._output_starts: dict[str, int | None] = {}
        self._copied_at: list[Any] | None = None  # input layouts with which no step wrote in place

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an array."""
        _check_name(name, self._input_names, "input")
        self._inputs[name], self._input_starts[name] = arr_on_cpu, _start(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an OrtValue."""
        self.bind_cpu_input(name, unwrapped(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind contiguous memory by its address. Keep it alive for as long as it is bound."""
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type))

    def _bind_output(self, name: str, buffer: NDArray[Any] | None) -> None:
        _check_name(name, self._session._output_numbers, "output")
        if buffer is None:
            self._buffers.pop(name, None)
        elif isinstance(buffer, np.ndarray) and buffer.flags.writeable:
            self._buffers[name] = buffer
        else:
            raise BindingError(f"output {quoted(name)} can only be bound to a writable tensor")
        self._outputs[name], self._output_starts[name] = buffer, _start(buffer)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output, at an address or in new memory. Later runs reuse that while the shape lasts."""
        check_device(device_type)
        if buffer_ptr is None:
            return self._bind_output(name, None)
        if element_type is None or shape is None:
            raise ValueError("a buffer that is given by its address needs an element_type and a shape")
        self._bind_output(name, array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have an output written to an OrtValue of its type and shape."""
        self._bind_output(name, unwrapped(ortvalue))

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were bound."""
        return list(map(OrtValue, self._outputs.values()))

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the outputs, as arrays. One that no run has made yet is None."""
        return list(map(copy.deepcopy, self._outputs.values()))

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs, self._input_starts = {}, {}

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs, self._buffers, self._output_starts = {}, {}, {}

    def synchronize_inputs(self) -> None:
        """Accepted for ONNX Runtime's sake: a CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """Accepted for ONNX Runtime's sake: a CPU has nothing to wait for."""

    def _results(self, run_options: RunOptions | None) -> list[Any]:
        """A run that may write to its feeds is slower, so only one that does so is given the chance."""
        session = self._session
        if not any(self._output_starts.values()):
            return session.run(None, self._inputs, run_options)
        # With a second input in the same memory, a later step could read what an earlier one wrote.
        readers = Counter(self._input_starts.values())
        caches = {
            name: self._buffers[name] for name, x in self._output_starts.items() if x and readers[x] == 1
        }
        if not caches or self._copied_at == (layouts := list(map(_layout, self._inputs.values()))):
            return session.run(None, self._inputs, run_options)
        results = session._outputs(self._inputs, run_options, caches)
        if not any(results[session._output_numbers[name]] is x for name, x in caches.items()):
            self._copied_at = layouts
        return results

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if session is not self._session:
            raise ValueError("an IOBinding serves only the session that it was made for")
        if not self._outputs:
            raise BindingError("no output is bound")
        try:
            found = self._results(run_options)
        except InputError as error:
            raise BindingError(*error.args) from error.__cause__
        numbers = session._output_numbers
        for name, buffer in self._buffers.items():
            if (result := found[numbers[name]]) is not buffer and _layout(result) != _layout(buffer):
                raise BindingError(
                    f"output {quoted(name)} is {_described(result)}, but is bound to {_described(buffer)}"
                )
        for name, held in self._outputs.items():
            if (result := found[numbers[name]]) is held:
                continue
            if name in self._buffers or (isinstance(held, np.ndarray) and _layout(result) == _layout(held)):
                held[...] = result
            else:
                self._outputs[name] = result


IOBinding.__module__ = "onnx_frontend"
