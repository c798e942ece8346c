"""Keeps large tensors out of a model's protobuf, so that it is cheap to copy, and reads each when needed."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

import tensorlib as tl
from onnx_frontend._graph.element_types import DTYPES
from onnx_frontend._graph.errors import ModelError, quoted
from onnx_frontend._loading.files import ModelSource, read_model
from onnx_frontend._loading.protos import embed_external_data, external_tensors, stored_size
from onnx_frontend._loading.tensors import TensorReader

_MIN_HELD_BYTES = 1 << 14
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def field_header(number: int, length: int) -> bytes:
    """What precedes a message or bytes in protobuf's encoding."""
    header = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, its encoding, and the contents of a message or bytes."""
    end = 0
    while (start := end) < len(data):
        tag, end = _varint(data, start)
        length, end = _varint(data, end) if tag & 7 in (_VARINT, _DELIMITED) else (0, end)
        length = length if tag & 7 == _DELIMITED else 0
        end += length + _FIXED_SIZES.get(tag & 7, 0)
        if end > len(data) or not tag >> 3 or tag & 7 not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError
        yield tag >> 3, data[start:end], data[end - length : end]


class HeldWeights(TensorReader):
    """A held tensor looks like external data, which only this reader can find."""

    def __init__(self, source: ModelSource) -> None:
        """`model` is the source's. Parsing a whole file would take twice its size."""
        self._key, self._held = secrets.token_hex(8), list[Callable[[], Any]]()
        if isinstance(source, (str, os.PathLike)):
            super().__init__(file := Path(source).absolute())
            # The ordinary way says what is wrong with a file.
            with contextlib.suppress(OSError, ValueError, DecodeError, RecursionError, ModelError):
                if file.is_file():
                    self._maps[file] = self._contents(file)
                    light = self._lightened(memoryview(self._maps[file]), ModelProto.DESCRIPTOR)
                    self.model = read_model(light)[0]
                    return
        else:
            super().__init__(None)
        self.model = read_model(source)[0]

    def _lightened(self, data: memoryview, descriptor: Any) -> bytes:
        parts: list[bytes | memoryview] = []
        reference = b""  # it goes last, to overrule a location that the file spells out
        for number, encoded, contents in _fields(data):
            field = descriptor.fields_by_number.get(number) if len(contents) >= _MIN_HELD_BYTES else None
            if field and field.full_name in ("onnx.TensorProto.raw_data", "onnx.TensorProto.float_data"):
                reference = self._reference(contents.toreadonly).SerializeToString()
                self.release_pages()
            elif field and field.message_type:
                inner = self._lightened(contents, field.message_type)
                parts += [field_header(number, len(inner)), inner]
            else:
                parts.append(encoded)
        return b"".join([*parts, reference])

    def _reference(self, read: Callable[[], Any], **fields: Any) -> TensorProto:
        self._held.append(read)
        tensor = TensorProto(data_location=TensorProto.EXTERNAL, **fields)
        tensor.external_data.add(key=self._key, value=str(len(self._held) - 1))
        return tensor

    def held(self, tensor: TensorProto, data_type: int = TensorProto.FLOAT) -> TensorProto:
        """A float32 tensor, or its half form. A large one is read, and rounded, only when it is needed."""
        dtype = tl.float16 if data_type == TensorProto.FLOAT16 else tl.float32

        def read() -> bytes:
            return self.tensor(tensor).to(dtype).numpy().tobytes()

        fields: dict[str, Any] = {"name": tensor.name, "dims": tensor.dims, "data_type": data_type}
        if stored_size(tensor) >= _MIN_HELD_BYTES:
            return self._reference(read, **fields)
        return TensorProto(raw_data=read(), **fields)

    def _reader_of(self, tensor: TensorProto) -> Callable[[], Any] | None:
        return next((self._held[int(x.value)] for x in tensor.external_data if x.key == self._key), None)

    def external_bytes(self, proto: TensorProto, size: int) -> memoryview:
        self.release_pages()
        return memoryview(read()) if (read := self._reader_of(proto)) else super().external_bytes(proto, size)

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        return self.tensor(tensor).numpy()

    def bytes_of(self, tensor: TensorProto) -> bytes:
        """Of an external or held tensor."""
        data = bytes(self.external_bytes(tensor, size := stored_size(tensor)))
        if len(data) != size:
            raise ModelError(f"tensor {quoted(tensor.name)} needs {size} bytes, and has {len(data)}")
        return data

    def embed_small_tensors(self, model: ModelProto) -> None:
        """Type inference reads them. The files of the others are found, and so known to be inputs."""
        for tensor in external_tensors(model):
            read = self._reader_of(tensor)
            if read and tensor.data_type not in DTYPES:  # it can only be passed on as it is
                tensor.raw_data = bytes(read())
            elif stored_size(tensor) < _MIN_HELD_BYTES:
                tensor.raw_data = self.bytes_of(tensor)
            elif not read:
                self.external_bytes(tensor, stored_size(tensor))
            if tensor.HasField("raw_data"):
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")

    def embedded(self, model: ModelProto) -> ModelProto:
        """A copy that holds all its tensors itself."""
        whole = ModelProto()
        whole.CopyFrom(model)
        embed_external_data(whole, self.bytes_of)
        return whole
