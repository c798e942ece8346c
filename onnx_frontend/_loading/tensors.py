"""Turns TensorProtos into Tensors. External data is memory-mapped, from the model's folder only."""

from __future__ import annotations

import math
import mmap
import os
import stat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto

import tensorlib as tl
from onnx_frontend._graph.element_types import FOUR_BIT, dtype_of, numpy_dtype
from onnx_frontend._graph.errors import ModelError, quoted
from onnx_frontend._graph.limits import MAX_RANK, MAX_SPARSE_BYTES
from onnx_frontend._loading.data_files import find_data_file
from onnx_frontend._loading.files import is_lfs_pointer

_FIELDS = {
    tl.float32: "float_data",
    tl.float64: "double_data",
    tl.int64: "int64_data",
    tl.uint32: "uint64_data",
    tl.uint64: "uint64_data",
}
# A mapping holds a file descriptor, and some models have a file for each of thousands of tensors.
_MAX_MAPPED_FILES, _MIN_MAPPED_BYTES = 200, 1 << 16


class TensorReader:
    def __init__(self, model_file: Path | None) -> None:
        self._model_file = model_file
        self.elements_read = 0
        self._maps: dict[Path, mmap.mmap | bytes] = {}
        self._paths: dict[str, Path] = {}
        self._mapped_files = self._sparse_bytes = 0

    def _contents(self, path: Path) -> mmap.mmap | bytes:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < _MIN_MAPPED_BYTES or self._mapped_files >= _MAX_MAPPED_FILES:
                return file.read(size)
            self._mapped_files += 1
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _external_file(self, location: str) -> mmap.mmap | bytes:
        what = f"external data {quoted(location)}"
        if self._model_file is None:
            raise ModelError(f"{what} cannot be found unless the model is loaded by its path")
        try:
            if location not in self._paths:
                self._paths[location] = find_data_file(self._model_file, location)
            path = self._paths[location]
            if path not in self._maps:
                if not stat.S_ISREG(path.stat().st_mode):
                    raise ModelError(f"{what} is not a regular file")
                self._maps[path] = self._contents(path)
            if is_lfs_pointer(self._maps[path][:128]):
                raise ModelError(f"{what} is a git-lfs pointer, not the data itself: run `git lfs pull`")
            return self._maps[path]
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"{what} cannot be read: {getattr(error, 'strerror', error)}") from error

    def external_bytes(self, proto: TensorProto, size: int) -> memoryview:
        fields = {entry.key: entry.value for entry in proto.external_data}
        data = self._external_file(fields.get("location", ""))
        try:
            offset = int(fields.get("offset") or 0)
            length = int(fields.get("length") or 0) or size
        except ValueError:
            raise ModelError(
                f"tensor {quoted(proto.name)} has an external offset or length that is no number"
            ) from None
        if offset < 0 or length < 0 or offset + length > len(data):
            raise ModelError(
                f"tensor {quoted(proto.name)} needs bytes {offset} to {offset + length} of "
                f"{quoted(fields['location'])}, which has {len(data)}"
            )
        return memoryview(data)[offset : offset + length]

    def files(self) -> list[Path]:
        """The files of external data that were read."""
        return list(self._maps)

    def release_pages(self) -> None:
        """Pages that were read for packing are not needed again; the others come back when they are."""
        for data in self._maps.values():
            if isinstance(data, mmap.mmap):
                data.madvise(mmap.MADV_DONTNEED)

    def _elements(self, proto: TensorProto, dtype: tl.dtype, count: int) -> NDArray[Any]:
        size, what = count * dtype.itemsize, f"tensor {quoted(proto.name)} of shape {list(proto.dims)}"
        is_external = proto.data_location == TensorProto.EXTERNAL
        if is_external or proto.HasField("raw_data"):
            data = self.external_bytes(proto, size) if is_external else proto.raw_data
            if len(data) != size:
                raise ModelError(f"{what} needs {size} bytes, and has {len(data)}")
            array = np.frombuffer(data, numpy_dtype(dtype))
            return array if array.flags.aligned else array.copy()
        listed = getattr(proto, _FIELDS.get(dtype, "int32_data"))
        if len(listed) != count:
            raise ModelError(f"{what} needs {count} values, and has {len(listed)}")
        if dtype in _FIELDS and dtype is not tl.uint32:
            return np.array(listed, numpy_dtype(dtype))
        # Narrow types are listed in a wider one, halves as bit patterns, which writers give either sign.
        wide, bits = np.array(listed, np.uint64 if dtype is tl.uint32 else np.int32), 8 * dtype.itemsize
        if count and not -(1 << bits - 1) <= int(wide.min()) <= int(wide.max()) < 1 << bits:
            raise ModelError(f"tensor {quoted(proto.name)} lists a value that does not fit {dtype.name}")
        return wide.astype(f"u{dtype.itemsize}").view(numpy_dtype(dtype))

    def tensor(self, proto: TensorProto) -> tl.Tensor:
        """4-bit tensors come with one element in each byte."""
        shape = _checked_shape(proto.name, list(proto.dims))
        count = math.prod(shape)
        self.elements_read += count
        if proto.data_type in FOUR_BIT:
            pairs = self._elements(proto, tl.uint8, (count + 1) // 2)
            high_aligned = np.stack([pairs << 4, pairs], -1).view(numpy_dtype(FOUR_BIT[proto.data_type]))
            array = (high_aligned >> 4).ravel()[:count]
        else:
            array = self._elements(proto, dtype_of(proto.data_type, f"tensor {quoted(proto.name)}"), count)
        if array.dtype == bool:
            array = array.view(np.uint8) != 0
        return tl.from_numpy(array.reshape(shape))

    def sparse_tensor(self, proto: SparseTensorProto) -> tl.Tensor:
        name, shape = proto.values.name, _checked_shape(proto.values.name, list(proto.dims))
        values, indices = self.tensor(proto.values).numpy(), self.tensor(proto.indices).numpy()
        self._sparse_bytes += math.prod(shape) * values.itemsize
        if self._sparse_bytes > MAX_SPARSE_BYTES:
            raise ModelError(f"with {quoted(name)} of shape {shape}, sparse tensors are over 2 GB when dense")
        if proto.values.data_type in FOUR_BIT:
            raise ModelError(f"sparse tensor {quoted(name)} is 4-bit, which tensorlib does not support")
        dense = np.zeros(shape, values.dtype)
        try:
            coordinates = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, shape)
            dense.flat[np.ravel_multi_index(coordinates, shape)] = values.reshape(len(indices))
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"sparse tensor {quoted(name)} has bad indices: {error}") from error
        return tl.from_numpy(dense)


def strings_of(proto: TensorProto) -> tuple[list[str], list[int]]:
    """The elements and the shape of a tensor of strings."""
    shape, count = _checked_shape(proto.name, list(proto.dims)), len(proto.string_data)
    if count != math.prod(shape):
        raise ModelError(f"tensor {quoted(proto.name)} of shape {shape} has {count} strings")
    return [each.decode(errors="replace") for each in proto.string_data], shape


def _checked_shape(name: str, shape: list[int]) -> list[int]:
    if len(shape) > MAX_RANK:
        raise ModelError(f"tensor {quoted(name)} has {len(shape)} dimensions; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 58:
        raise ModelError(f"tensor {quoted(name)} has the shape {shape}, whose size is negative or overflows")
    return shape
