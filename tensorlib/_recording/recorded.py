"""Decides when a function is recorded, and which recording a call repeats."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorlib._core.arrays import Array, array_layout
from tensorlib._core.dtypes import bfloat16, dtype, from_numpy_dtype
from tensorlib._core.layout import Size
from tensorlib._core.runtime import lib
from tensorlib._core.tensor import Tensor
from tensorlib._core.watching import own, watchers
from tensorlib._recording.recording import Recording
from tensorlib._recording.tracing import Obstacle, Trace

__all__ = ["Obstacle", "Recorded", "record"]

_MAX_LAYOUTS = 16
_MAX_COUNTED = 256
_MAX_PATHS = 4
_MAX_REFUSALS = 4
# Once all room is taken, a layout has to be this common to be worth another's place.
_CALLS_TO_EVICT = 16
# A wrong guess at the path wastes the work before the check, so only this little may be at stake.
_MAX_BYTES_AT_STAKE = 2 << 20
# With an arena this large, the buffers that unrecorded runs left in the pool are worth giving back.
_LARGE_ARENA_BYTES = 1 << 20

_PLAIN = frozenset({int, bool, str, type(None), dtype})
_Key = tuple[Any, ...]


def _plain_key(item: Any) -> Any:
    if type(item) is float:
        return float, item.hex()
    if type(item) in (tuple, Size):
        return type(item), *map(_plain_key, item)
    if type(item) in _PLAIN:
        return type(item), item
    raise TypeError(f"it is given a {type(item).__name__} that it cannot compare")


class Recorded:
    """What `record` returns. `obstacles` says why any run could not be recorded."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"record: expected a function, got {type(function).__name__}")
        self.__wrapped__ = function
        self.obstacles: list[Obstacle] = []
        self._paths: dict[_Key, list[Recording]] = {}  # none, for layouts that cannot be recorded
        self._array_paths: dict[_Key, list[Recording]] = {}
        self._calls: dict[_Key, int] = {}
        self._by_keywords: dict[tuple[str, ...], Recorded] = {}
        self._expects, self._refusals = True, 0
        self._lock = threading.Lock()

    @property
    def recordings(self) -> int:
        """How many it holds."""
        others = sum(each.recordings for each in list(self._by_keywords.values()))
        return others + sum(map(len, list(self._paths.values())))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if watchers and own.watchers:
            return self.__wrapped__(*arguments, **keywords)
        if keywords:
            return self._taking(tuple(keywords))(*arguments, *keywords.values())
        try:
            key = tuple([x._layout if isinstance(x, Tensor) else _plain_key(x) for x in arguments])
        except TypeError as error:
            key = None
            self._note([Obstacle(str(error), ())])
        if key is not None:
            tensors = [each for each in arguments if isinstance(each, Tensor)]
            for recording in self._paths.get(key, ()):
                if outcome := recording.repeat(tensors):
                    return outcome[0]
            if self._is_due(key) and self._lock.acquire(blocking=False):
                try:
                    return self._record(key, arguments, tensors)
                finally:
                    self._lock.release()
        return self.__wrapped__(*arguments)

    def _note(self, obstacles: Iterable[Obstacle]) -> None:
        self.obstacles += [each for each in obstacles if each not in self.obstacles]

    def _taking(self, names: tuple[str, ...]) -> Recorded:
        if names not in self._by_keywords:
            function, count = self.__wrapped__, len(names)
            twin = Recorded(lambda *x: function(*x[:-count], **dict(zip(names, x[-count:], strict=True))))
            twin.obstacles, self._by_keywords[names] = self.obstacles, twin
        return self._by_keywords[names]

    def _is_due(self, key: _Key) -> bool:
        if self._refusals >= _MAX_REFUSALS:
            return False
        if (paths := self._paths.get(key)) is not None:
            return bool(paths)
        if len(self._calls) >= _MAX_COUNTED:
            self._calls = {}
        self._calls[key] = calls = self._calls.get(key, 0) + 1
        return calls >= (2 if len(self._paths) < _MAX_LAYOUTS else _CALLS_TO_EVICT)

    def _record(self, key: _Key, arguments: Sequence[Any], tensors: list[Tensor]) -> Any:
        paths = self._paths.get(key, [])
        is_fickle = len(paths) >= _MAX_PATHS or any(
            x.bytes_before_last_check > _MAX_BYTES_AT_STAKE for x in paths
        )
        trace = Trace(self._expects and not is_fickle)
        result = trace.run(self.__wrapped__, arguments)
        recording = Recording(trace, tensors, result)
        self._expects &= not is_fickle
        kept = {each: value for each, value in self._paths.items() if each != key}
        if len(kept) >= _MAX_LAYOUTS:
            del kept[next(iter(kept))]
        if trace.obstacles:
            self._refusals += 1
            self._note(trace.obstacles)
        elif recording.arena_bytes > _LARGE_ARENA_BYTES:
            lib.tl_trim_pool()
        self._calls.pop(key, None)
        self._paths = kept | {key: [] if trace.obstacles else [recording, *([] if is_fickle else paths)]}
        self._array_paths = {}
        return result

    def repeat_on_arrays(self, arrays: Sequence[Any]) -> list[Array] | None:
        """The quickest way in and out for NumPy callers. None if it does not apply: call the function then.

        It takes a recording for tensors that lie as these contiguous arrays do, whose result was a list
        of new contiguous tensors.
        """
        if watchers and own.watchers:
            return None
        try:
            key = tuple([(type(x), x.dtype, x.shape, x.strides, x.flags.aligned) for x in arrays])
            paths = self._array_paths.get(key)
        except (AttributeError, TypeError):
            return None
        if paths is None:
            paths = self._paths_for_arrays(key, arrays)
        for recording in paths:
            if (results := recording.repeat_on_arrays(arrays)) is not None:
                return results
        return None

    def _paths_for_arrays(self, key: _Key, arrays: Sequence[Array]) -> list[Recording]:
        known = self._array_paths  # a new recording replaces it
        if not all(type(x) is np.ndarray and x.flags.c_contiguous and x.flags.aligned for x in arrays):
            return []
        try:
            if any(from_numpy_dtype(x.dtype) is bfloat16 for x in arrays):  # it has no buffer format
                return []
            layouts = tuple(array_layout(x.dtype, x.shape, x.strides) for x in arrays)
        except (TypeError, RuntimeError):
            return []
        if paths := [each for each in self._paths.get(layouts, ()) if each.gives_arrays]:
            known[key] = paths
        return paths

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorded, (self.__wrapped__,)


def record(function: Callable[..., Any]) -> Recorded:
    """Take Python out of a function of tensors that is called again and again, such as a small model.

    The second call with the same layouts and other arguments is recorded. Later ones repeat its kernels in
    one native call, without the GIL, and give the same bits. Tensors that the function finds elsewhere are
    remembered by address: a change in place is seen, and a replacement is not. Nor are other effects of its
    Python code repeated. A run that cannot be recorded just runs: see `Recorded.obstacles`.
    """
    return Recorded(function)
