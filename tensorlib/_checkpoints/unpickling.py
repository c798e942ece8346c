"""A reader for the part of the pickle format that holds data.

`pickle.Unpickler` with a `find_class` is not enough: a file could still set any attribute of what it has
built, such as a tensor's address, or make the memo take gigabytes.
"""

from __future__ import annotations

import collections
import pickletools
from collections.abc import Callable
from pickle import UnpicklingError
from typing import IO, Any

_VALUES = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "NONE", "BINUNICODE", "SHORT_BINUNICODE",
    "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_EMPTY: dict[str, Callable[[], Any]] = {
    "EMPTY_TUPLE": tuple, "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set, "NEWFALSE": bool,
    "NEWTRUE": lambda: True,
}  # fmt: skip
_MAX_KEY_PARTS = 256


def _expect(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"an unexpected {type(value).__name__}")
    return value


def _key(value: Any) -> Any:
    """Hashing follows nested tuples to any depth, and a short pickle can nest billions."""
    parts = [value]
    for part in parts:
        if isinstance(part, tuple | frozenset):
            parts += part
        if len(parts) > _MAX_KEY_PARTS:
            raise ValueError(f"a key of more than {_MAX_KEY_PARTS} parts")
    return value


def _ordered_dict(pairs: Any = ()) -> Any:
    return collections.OrderedDict((_key(key), value) for key, value in map(_listed, _listed(pairs)))


def _listed(items: Any) -> Any:
    return _expect(items, list | tuple)


def _latin1(text: str, encoding: str) -> bytes:
    """How protocol 2 writes bytes."""
    if encoding != "latin1":
        raise ValueError("bytes in an unknown encoding")
    return str.encode(text, "latin1")


_CONTAINERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda counts: collections.Counter(_expect(counts, dict)),
    "builtins.set": lambda items=(): set(map(_key, _listed(items))),
    "builtins.frozenset": lambda items=(): frozenset(map(_key, _listed(items))),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": bytearray(_expect(data, bytes)),
    "builtins.complex": lambda real, imag: complex(_expect(real, float), _expect(imag, float)),
    "_codecs.encode": _latin1,
}


def unpickle(file: IO[bytes], known: dict[str, Any], load_persistent: Callable[[Any], Any]) -> Any:
    """The next pickle in the file. Its globals are containers, or are in `known`: none is imported."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[int, Any] = {}

    def find(module: str, name: str) -> Any:
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if (found := known.get(full_name, _CONTAINERS.get(full_name))) is None:
            raise UnpicklingError(
                f"it needs {full_name[:200]!r}, and only tensors, numbers, text and plain containers are "
                "loaded: save model.state_dict() and plain values"
            )
        return found

    argument: Any
    for opcode, argument, _ in pickletools.genops(file):
        # Some opcodes take all that came since the last MARK, and the others a fixed number of operands.
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, outer.pop()
        else:
            items = [stack.pop() for _ in opcode.stack_before][::-1]
        match opcode.name:
            case name if name in _VALUES:
                stack.append(argument)
            case name if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "BINSTRING" | "SHORT_BINSTRING":  # from Python 2
                stack.append(argument.encode("latin1").decode())
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(items))
            case "FROZENSET":
                stack.append(frozenset(map(_key, items)))
            case "APPEND" | "SETITEM":
                stack.append(items[0])
                _add(opcode.name, items[0], items[1:])
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                _add(opcode.name, stack[-1], items)
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                stack.append(items[0])
                memo[len(memo)] = items[0]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(find(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(find(*(_expect(each, str) for each in items)))
            case "REDUCE":
                stack.append(items[0](*_expect(items[1], tuple)))
            case "BINPERSID":
                stack.append(load_persistent(items[0]))
            case "BUILD":  # a state dict's one attribute, which has the version of each module
                stack.append(_expect(items[0], collections.OrderedDict))
                if "_metadata" in _expect(items[1], dict):
                    items[0]._metadata = items[1]["_metadata"]
            case "PROTO" | "FRAME" | "STOP":
                pass
            case name:
                raise ValueError(f"the pickle opcode {name}")
    return items[0]


def _add(opcode: str, container: Any, items: list[Any]) -> None:
    if opcode.startswith("APPEND"):
        _expect(container, list).extend(items)
    elif opcode.startswith("SETITEM"):
        _expect(container, dict)
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[_key(key)] = value
    else:
        _expect(container, set).update(map(_key, items))
