"""Checkpoints in the safetensors format. This needs the extra: `pip install "tensorlib[safetensors]"`."""

from __future__ import annotations

import importlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorlib._core import dtypes
from tensorlib._core.arrays import numpy, wide_array, wrap_array
from tensorlib._core.copying import cast, dense
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.exchange import load
from tensorlib.ops.placement import Device, check_options

__all__ = ["load_file", "save_file"]

_LISTED = 5  # tensors named in one message
_STORED_DTYPES = {
    "BOOL", "F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "C64",
}  # fmt: skip
# Rounding to a normal half errs by up to 2**-11 of the value. Underflow matters when it costs more than that.
_MATERIAL_LOSS = 2.0**-10


def _package(name: str = "safetensors") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError('safetensors files need an extra: pip install "tensorlib[safetensors]"') from error


def _overflow(source: Tensor, converted: Tensor) -> str | None:
    if not converted.isinf().any():
        return None
    values = wide_array(source)
    lost = values[np.isinf(wide_array(converted)) & np.isfinite(values)]
    return f"{lost.size:,} of {values.size:,} values, up to {abs(lost).max():g}" if lost.size else None


def _underflow(source: Tensor, converted: Tensor) -> str | None:
    """Values that became zero count only if they were a real part of the tensor."""
    flushed = (converted == 0) & (source != 0)
    if not flushed.any():
        return None
    values = wide_array(source)
    lost, largest = abs(values[numpy(flushed)]), abs(values).max(where=np.isfinite(values), initial=0)
    is_material = lost.max() > largest * _MATERIAL_LOSS
    return f"{lost.size:,} of {values.size:,} values, up to {lost.max():g}" if is_material else None


def _listed(findings: dict[str, str]) -> str:
    named = [f"{name} ({finding})" for name, finding in findings.items()]
    return "; ".join(named[:_LISTED]) + (f"; and {len(named) - _LISTED} more" if len(named) > _LISTED else "")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _weight_map(index: str) -> dict[str, str]:
    """The path of each tensor's shard. Links are not resolved, since a cache's index is one."""
    with open(index, "rb") as file:
        try:
            content = json.load(file, object_pairs_hook=_unique)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"load_file: {index} is not a valid index: {error}") from error
    shards = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(shards, dict):
        raise ValueError(f"load_file: {index} is not the index of a checkpoint: it has no weight_map")
    paths = {}
    for name, shard in shards.items():
        if not isinstance(shard, str) or os.path.isabs(shard) or ".." in shard.split("/"):
            raise ValueError(f"load_file: {index} puts {name!r} in {shard!r}, which is no file in its folder")
        paths[name] = os.path.join(os.path.dirname(index), shard)
    for path in dict.fromkeys(paths.values()):
        if not os.path.isfile(path):
            raise FileNotFoundError(f"load_file: {index} needs the shard {path!r}, which is missing")
    return paths


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(64)


def _stored_in(path: str) -> Iterator[tuple[str, Tensor]]:
    package = _package()
    dtypes.to_numpy_dtype(dtypes.bfloat16)  # teaches NumPy the name
    try:
        with package.safe_open(path, framework="np") as file:
            for name in file.keys():  # noqa: SIM118 (the file is no dict)
                if (stored := file.get_slice(name).get_dtype()) not in _STORED_DTYPES:
                    raise TypeError(
                        f"load_file: {name} in {path} is {stored}, which tensorlib has no dtype for"
                    )
                yield name, wrap_array(file.get_tensor(name))
    except package.SafetensorError as error:
        from tensorlib._checkpoints.files import mistaken_identity  # zipfile is slow to import

        cause = mistaken_identity(_head(path)) or error
        raise ValueError(f"load_file: {path} is not a valid safetensors file: {cause}") from error


def _stored_in_shard(path: str) -> Iterable[tuple[str, Tensor]]:
    from tensorlib._checkpoints.files import is_checkpoint

    if not is_checkpoint(_head(path)):
        return _stored_in(path)
    if not (isinstance(state := load(path), dict) and all(isinstance(x, Tensor) for x in state.values())):
        raise ValueError(f"load_file: the shard {path} holds something else than tensors by name")
    return state.items()


def _stored_in_shards(index: str) -> Iterator[tuple[str, Tensor]]:
    awaited = _weight_map(index)
    for path in dict.fromkeys(awaited.values()):
        for name, tensor in _stored_in_shard(path):
            if awaited.pop(name, None) != path:
                raise ValueError(f"load_file: {path} holds {name!r}, and {index} does not put it there")
            yield name, tensor
    for name, path in awaited.items():
        raise ValueError(f"load_file: {index} puts {name!r} in {path}, which does not hold it")


def load_file(
    filename: str | os.PathLike[str], device: Device = "cpu", *, dtype: dtypes.dtype | None = None
) -> dict[str, Tensor]:
    """Read every tensor of a file, or of the shards that a `.json` index lists, which may be torch.save's.

    With `dtype`, the floating-point ones are converted as they are read.
    A finite value too large for `dtype` raises OverflowError. Values that become zero give a RuntimeWarning
    if they reach a thousandth of their tensor's largest. Both name the tensors and the values.
    """
    check_options("load_file", device)
    if dtype is not None and not dtypes.checked_dtype("load_file", dtype).is_floating_point:
        raise ValueError(f"load_file: dtype must be a floating-point one, not {dtype}")
    path = os.fsdecode(filename)
    if os.path.isdir(path):
        raise IsADirectoryError(f"load_file: {path} is a folder, not a safetensors file or an index")
    tensors: dict[str, Tensor] = {}
    too_large: dict[str, str] = {}
    too_small: dict[str, str] = {}
    for name, source in (_stored_in_shards if path.lower().endswith(".json") else _stored_in)(path):
        tensors[name] = source
        if dtype is None or dtype is source.dtype or not source.dtype.is_floating_point:
            continue
        converted = tensors[name] = cast(source, dtype)
        for findings, check in ((too_large, _overflow), (too_small, _underflow)):
            if finding := check(source, converted):
                findings[name] = finding
    if too_large:
        raise OverflowError(
            f"load_file: too large for {dtype}: {_listed(too_large)}. Load without dtype to keep them"
        )
    if too_small:
        warnings.warn(
            f"load_file: rounded to zero in {dtype}: {_listed(too_small)}", RuntimeWarning, stacklevel=2
        )
    return tensors


def save_file(
    tensors: Mapping[str, Tensor], filename: str | os.PathLike[str], metadata: dict[str, str] | None = None
) -> None:
    """Write the tensors, which may be views or share memory. The file is replaced whole or not at all."""
    arrays = {}
    for name, tensor in tensors.items():
        if layout_in(f"save_file: {name}", tensor).dtype is dtypes.complex128:
            raise TypeError(f"save_file: {name} is complex128, which the format has no type for")
        if not isinstance(name, str) or name == "__metadata__":
            raise ValueError(f"save_file: {name!r} cannot name a tensor")
        arrays[name] = numpy(dense(tensor))
    path = os.path.realpath(filename)
    partial = f"{path}.{os.urandom(4).hex()}.partial"
    with open(partial, "xb") as file:
        mode = os.stat(path if os.path.exists(path) else file.fileno()).st_mode & 0o777
    try:
        _package("safetensors.numpy").save_file(arrays, partial, metadata)
        os.chmod(partial, mode)  # the package makes its files private
        os.replace(partial, path)
    except BaseException:
        os.remove(partial)
        raise


def __dir__() -> list[str]:
    return __all__
