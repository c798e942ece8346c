"""Reads feeds from files, and writes outputs to one. Nothing is ever unpickled."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from onnx_frontend._graph.errors import InputError, ModelError, printable, quoted
from onnx_frontend._loading.output_files import whole_file
from onnx_frontend._loading.tensors import TensorReader, strings_of

_UNREADABLE = (
    OSError, ValueError, EOFError, RuntimeError, ModelError, DecodeError, zipfile.BadZipFile, zlib.error,
    tokenize.TokenError,
)  # fmt: skip


def split_argument(text: str) -> tuple[str, Path]:
    """`INPUT=FILE` or `FILE`."""
    name, separator, file = text.partition("=")
    return (name, Path(file)) if separator and not Path(text).exists() else ("", Path(text))


def _read_array(file: Any) -> Any:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from None
        raise


def files_of(path: Path) -> list[Path]:
    """A file of feeds, or the tensors in a folder of them, in the order of their numbers."""
    files = path.glob("*.[pP][bB]") if path.is_dir() else [path]
    return sorted(files, key=lambda each: (len(each.name), each.name.lower()))


def _arrays_in(path: Path, inputs: Sequence[str]) -> list[tuple[str, Any]]:
    """Each with its name, or with "" if it goes to the next input in order."""
    if path.is_dir():
        files = [each for each in files_of(path) if each.name.lower().startswith("input_")]
        if not files:
            raise ValueError("the folder has no input_0.pb")
        return [pair for each in files for pair in _arrays_in(each, inputs)]
    if not path.is_file():
        raise ValueError("it is not a regular file" if path.exists() else "there is no such file")
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            named = [(x.removesuffix(".npy"), _read_array(archive.open(x))) for x in archive.namelist()]
        # np.savez calls its unnamed arrays arr_0, arr_1...
        return [
            ("" if x == f"arr_{i}" and x not in inputs else x, array) for i, (x, array) in enumerate(named)
        ]
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return [(path.stem if path.stem in inputs else "", _read_array(file))]
    if path.suffix.lower() == ".pb":
        tensor = TensorProto.FromString(path.read_bytes())
        name = tensor.name if tensor.name in inputs else ""
        if tensor.data_type == TensorProto.STRING:
            texts, shape = strings_of(tensor)
            return [(name, np.array(texts, object).reshape(shape))]
        return [(name, TensorReader(path).tensor(tensor).numpy())]
    raise ValueError("feeds come from .npz, .npy or .pb files")


def read_feeds(files: Sequence[tuple[str, Path]], inputs: Sequence[str]) -> dict[str, Any]:
    feeds: dict[str, Any] = {}
    unnamed = []
    for chosen, path in files:
        try:
            arrays = _arrays_in(path, inputs)
        except _UNREADABLE as error:
            raise InputError(f"cannot read {printable(path)}: {getattr(error, 'strerror', error)}") from error
        if chosen and len(arrays) != 1:
            raise InputError(f"{printable(path)} holds {len(arrays)} arrays, and {chosen!r} takes one")
        for own, array in arrays:
            if (name := chosen or own) in feeds:
                raise InputError(f"the input {name!r} is given twice")
            if name:
                feeds[name] = array
            else:
                unnamed.append(array)
    left = [name for name in inputs if name not in feeds]
    if len(unnamed) > len(left):
        raise InputError(f"{len(feeds) + len(unnamed)} arrays were given for the inputs {list(inputs)}")
    return feeds | dict(zip(left, unnamed, strict=False))


def flattened(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays of a sequence become NAME.0, NAME.1..., and an empty optional nothing."""
    arrays: dict[str, Any] = {}
    for name, item in outputs.items():
        if isinstance(item, list) and item and isinstance(item[0], dict):  # ZipMap's, as their matrix
            item = np.array([list(row.values()) for row in item], np.float32)
        elif isinstance(item, np.ndarray) and item.dtype == object:
            item = item.astype(str)
        is_sequence = isinstance(item, list)
        parts = {f"{name}.{index}": each for index, each in enumerate(item)} if is_sequence else {name: item}
        if taken := parts.keys() & arrays.keys():
            raise ModelError(f"an output and an element of a sequence are both named {quoted(min(taken))}")
        if item is not None:
            arrays |= parts
    return {name: x.astype(np.float32) if x.dtype.name == "bfloat16" else x for name, x in arrays.items()}


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """As np.savez does, which cannot take an output that is named "file"."""
    with whole_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
