"""A PCG64 stream of random bits, from which the native kernel and NumPy take turns to draw."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlib._core.dtypes import uint8
from tensorlib._core.launching import Plan, launch
from tensorlib._core.layout import dense_layout
from tensorlib._core.runtime import ffi
from tensorlib._core.tensor import Tensor, borrow
from tensorlib._core.watching import tell, unwatched, watchers

_STATE = dense_layout(uint8, (ffi.sizeof("tl_stream"),))


class Stream:
    """Continues from the state of a NumPy generator, which it keeps for cold distributions."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._native, self._lock = generator, ffi.new("tl_stream *"), threading.Lock()
        address = int(ffi.cast("uintptr_t", self._native))
        self._operand = unwatched(borrow, self._native, address, _STATE, True)
        self._take_state()

    def _take_state(self) -> None:
        saved = self._generator.bit_generator.state
        state, increment = (divmod(saved["state"][name], 1 << 64)[::-1] for name in ("state", "inc"))
        self._native[0] = state, increment, saved["has_uint32"], saved["uinteger"]

    def draw(self, plan: Plan, chances: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        if watchers:
            tell("drew")
        with self._lock:
            return launch(plan, self._operand, chances, out=out)

    @contextlib.contextmanager
    def in_numpy(self) -> Iterator[np.random.Generator]:
        """NumPy's generator, at this stream's place. The stream goes on from where that stops."""
        tell("drew")
        with self._lock:
            native = self._native
            state, increment = (low | high << 64 for low, high in (native.state, native.increment))
            self._generator.bit_generator.state = {
                "bit_generator": "PCG64",
                "state": {"state": state, "inc": increment},
                "has_uint32": native.has_spare,
                "uinteger": native.spare,
            }
            try:
                yield self._generator
            finally:
                self._take_state()
