"""Recurrent layers. Gates and state stay float32 from step to step."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

from tensorlib._core import dtypes
from tensorlib._core.multipliers import Products
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.nn import functional as F
from tensorlib.nn._drawing import draw
from tensorlib.nn._modules.linear import packed_matrices
from tensorlib.nn._modules.module import Module
from tensorlib.nn._modules.parameter import blank
from tensorlib.nn.utils.rnn import PackedSequence
from tensorlib.ops.joining import cat, stack
from tensorlib.ops.placement import Device

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]

_State = list[Tensor]  # the hidden state, and an LSTM's cell state


class _Recurrent(Module):
    _gates: ClassVar[int]
    proj_size = 0

    def _add_weights(
        self, suffix: str, inputs: int, bias: bool, device: Device, dtype: dtypes.dtype | None
    ) -> None:
        size, rows = self.hidden_size, self._gates * self.hidden_size
        for name, columns in (("ih", inputs), ("hh", self.proj_size or size)):
            self.register_parameter(f"weight_{name}{suffix}", blank((rows, columns), device, dtype))
        for name in ("ih", "hh"):
            self.register_parameter(f"bias_{name}{suffix}", blank((rows,), device, dtype) if bias else None)
        if self.proj_size:
            self.register_parameter(f"weight_hr{suffix}", blank((self.proj_size, size), device, dtype))

    def reset_parameters(self) -> None:
        """Draw new starting values."""
        draw(self.hidden_size, *self.parameters())

    def _packed_attributes(self, products: Products) -> dict[str, Any]:
        def named(prefix: str) -> dict[str, Tensor]:
            return {
                name: each for name, each in self.named_parameters(recurse=False) if name.startswith(prefix)
            }

        # The state feeds its own errors back, so it keeps float32 products.
        return packed_matrices(products, **named("weight_ih")) | packed_matrices(
            "float32", **named("weight_hh")
        )

    def _product(self, x: Tensor, name: str) -> Tensor:
        wide = dtypes.wide_dtype(x.dtype)
        return F.linear(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}"), out_dtype=wide)

    def _step(self, from_input: Tensor, state: _State, suffix: str) -> _State:
        from_state = self._product(state[0], f"hh{suffix}")
        if self._gates == 1:
            return [getattr(from_input + from_state, self.nonlinearity)()]
        if self._gates == 4:
            admit, keep, candidate, show = (from_input + from_state).chunk(4, -1)
            cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
            hidden = show.sigmoid() * cell.tanh()
            return [F.linear(hidden, getattr(self, f"weight_hr{suffix}")) if self.proj_size else hidden, cell]
        both = 2 * self.hidden_size
        reset, keep = (from_input[..., :both] + from_state[..., :both]).sigmoid().chunk(2, -1)
        candidate = (from_input[..., both:] + reset * from_state[..., both:]).tanh()
        return [candidate + keep * (state[0] - candidate)]

    def _start(self, input: Tensor, given: Any, *leading: int) -> _State:
        name, wide = type(self).__name__, dtypes.wide_dtype(input.dtype)
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 2 if self._gates == 4 else 1]
        shapes = [(*leading, size) for size in sizes]
        if given is None:
            return [input.new_zeros(shape, dtype=wide) for shape in shapes]
        state = [given] if isinstance(given, Tensor) else list(given)
        if [layout_in(name, each).shape for each in state] != shapes:
            wanted = " and ".join(map(str, map(list, dict.fromkeys(shapes))))
            raise RuntimeError(f"{name}: the state must be {len(shapes)} tensor(s) of shape {wanted}")
        return [each.to(wide) for each in state]

    def _check_rank(self, input: Tensor, unbatched: int) -> None:
        if len(layout_in(type(self).__name__, input).shape) - unbatched not in (0, 1):
            raise ValueError(
                f"{type(self).__name__}: expected {unbatched} or {unbatched + 1} dimensions: {input._layout}"
            )


def _finished(state: _State, element: dtypes.dtype) -> Any:
    return state[0].to(element) if len(state) == 1 else tuple(each.to(element) for each in state)


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self._configure(input_size=input_size, hidden_size=hidden_size, bias=bias)
        self._add_weights("", input_size, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_rank(input, 1)
        state = self._start(input, hx, *input.shape[:-1])
        return _finished(self._step(self._product(input, "ih"), state, ""), input.dtype)


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        if min(hidden_size, num_layers) < 1:
            raise ValueError(f"{type(self).__name__}: hidden_size and num_layers must be positive")
        if proj_size:
            if self._gates != 4 or not 0 < proj_size < hidden_size:
                raise ValueError(
                    f"{type(self).__name__}: proj_size is for an LSTM, and below its hidden_size"
                )
            self.proj_size = proj_size
        self._configure(
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
        )
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", inputs, bias, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Nothing to do on a CPU."""

    def _scan(self, x: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        order, outputs = -1 if suffix.endswith("reverse") else 1, []
        projected = self._product(x, f"ih{suffix}")
        has_kernel = self._gates > 1 and not self.proj_size
        if has_kernel and projected.dtype is dtypes.float32 and projected.ndim == 3:
            weights = getattr(self, f"weight_hh{suffix}"), getattr(self, f"bias_hh{suffix}")
            gates = "ifgo" if self._gates == 4 else "rzn"
            output, *state = F.recurrent_scan(projected, state, *weights, gates=gates, reverse=order < 0)
            return output, state
        for from_input in projected.unbind(0)[::order]:
            state = self._step(from_input, state, suffix)
            outputs.append(state[0])
        return stack(outputs[::order]), state

    def _scan_packed(self, sizes: list[int], x: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        """One scan for each run of steps in which the same sequences are going."""
        runs = [(size, len(list(steps))) for size, steps in itertools.groupby(sizes)]
        pieces = zip(runs, x.split([size * steps for size, steps in runs]), strict=True)
        order, outputs = -1 if suffix.endswith("reverse") else 1, []
        for (size, steps), piece in list(pieces)[::order]:
            output, going = self._scan(
                piece.unflatten(0, (steps, size)), [each[:size] for each in state], suffix
            )
            state = [cat([new, old[size:]]) for new, old in zip(going, state, strict=True)]
            outputs.append(output.flatten(0, 1))
        return cat(outputs[::order]), state

    def _layers(self, x: Tensor, starts: _State, scan: Callable[..., Any]) -> tuple[Tensor, _State]:
        finals = list[_State]()
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                output, state = scan(x, [each[len(finals)] for each in starts], f"_l{layer}{direction}")
                outputs.append(output)
                finals.append(state)
            x = cat(outputs, -1)
        return x, [stack(each) for each in zip(*finals, strict=True)]

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        def reordered(state: _State, order: Tensor | None) -> _State:
            return state if order is None else [each.index_select(1, order) for each in state]

        sizes, element = input.batch_sizes.tolist(), input.data.dtype
        starts = self._start(input.data, hx, self.num_layers * len(self._directions), sizes[0])
        scan = functools.partial(self._scan_packed, sizes)
        x, state = self._layers(input.data, reordered(starts, input.sorted_indices), scan)
        return input._replace(data=x.to(element)), _finished(
            reordered(state, input.unsorted_indices), element
        )

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        self._check_rank(input, 2)
        time = int(self.batch_first and input.ndim == 3)
        x = input.transpose(0, time)
        if not len(x):
            raise RuntimeError(f"{type(self).__name__}: the sequence is empty")
        starts = self._start(input, hx, self.num_layers * len(self._directions), *x.shape[1:-1])
        x, state = self._layers(x, starts, self._scan)
        return x.to(input.dtype).transpose(0, time), _finished(state, input.dtype)


class LSTM(_Stack):
    """Long short-term memory over a sequence. It returns the outputs and the last (hidden, cell) state."""

    _gates = 4


class GRU(_Stack):
    """Gated recurrent units over a sequence. It returns the outputs and the last hidden state."""

    _gates = 3


class LSTMCell(_Cell):
    """One step of an LSTM."""

    _gates = 4


class GRUCell(_Cell):
    """One step of a GRU."""

    _gates = 3


def _nonlinearity(name: str) -> str:
    if name not in ("tanh", "relu"):
        raise ValueError(f"an RNN's nonlinearity is 'tanh' or 'relu', not {name!r}")
    return name


class RNN(_Stack):
    """Elman's recurrent network over a sequence. After `nonlinearity`, the arguments are those of `GRU`."""

    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        *others: Any, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, num_layers, *others, **options)
        self._configure(nonlinearity=_nonlinearity(nonlinearity))


class RNNCell(_Cell):
    """One step of an RNN."""

    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        *others: Any, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, *others, **options)
        self._configure(nonlinearity=_nonlinearity(nonlinearity))
