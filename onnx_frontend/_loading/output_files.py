"""Files that appear whole or not at all, and never in an input's place."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Final

from onnx import GraphProto, ModelProto, TensorProto

from onnx_frontend._graph.element_types import DTYPES
from onnx_frontend._graph.errors import printable
from onnx_frontend._loading.held_weights import HeldWeights, field_header
from onnx_frontend._loading.protos import array_of, copy_fields, embed_external_data, stored_size, tensors_in

_MAX_EMBEDDED_BYTES = 1_900_000_000  # protobuf stops at 2 GiB
_MIN_EXTERNAL_TENSOR = 1024
_ALIGNMENT = 4096
_DATA_FIELDS: Final = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Called before the work, so that none is wasted."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {printable(path)}: its folder does not exist")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"cannot write {printable(path)}: it is not a regular file")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise FileExistsError(
            f"{printable(path)} is an input, and will not be overwritten: choose another name"
        )


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    staged = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with staged.open("xb") as file:
            yield file
            _sync(file)
        staged.replace(path)
    except OSError as error:
        cause = (
            error.__cause__ if isinstance(error.__cause__, OSError) else error
        )  # of a file within this one
        raise OSError(cause.errno, f"cannot write {printable(path)}: {cause.strerror or cause}") from cause
    finally:
        with contextlib.suppress(OSError):
            staged.unlink()


def tensor_bytes(model: ModelProto) -> int:
    """By their shapes where possible, since protobuf copies a tensor to measure it."""
    return sum(stored_size(x) if x.data_type in DTYPES else x.ByteSize() for x in tensors_in(model))


def _raw_bytes(tensor: TensorProto, weights: HeldWeights) -> bytes:
    """Its elements as a file holds them, also where the model lists them as numbers."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return weights.bytes_of(tensor)
    if tensor.HasField("raw_data") or tensor.data_type not in DTYPES:
        return tensor.raw_data
    return array_of(tensor).tobytes()


def _move_tensors(model: ModelProto, weights: HeldWeights, file: BinaryIO, location: str) -> None:
    for tensor in tensors_in(model):
        if len(data := _raw_bytes(tensor, weights)) >= _MIN_EXTERNAL_TENSOR:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            for field in (*_DATA_FIELDS, "external_data"):
                tensor.ClearField(field)
            for key, value in (("location", location), ("offset", file.tell()), ("length", len(data))):
                tensor.external_data.add(key=key, value=str(value))
            file.write(data)
            tensor.data_location = TensorProto.EXTERNAL


def _write_embedded(model: ModelProto, weights: HeldWeights, file: BinaryIO) -> None:
    """One held weight at a time: protobuf needs several times a model's size to write it whole."""
    held = [each for each in model.graph.initializer if each.data_location == TensorProto.EXTERNAL]
    rest = ModelProto()
    copy_fields(model, rest, ("graph",))
    file.write(rest.SerializeToString())
    copy_fields(model.graph, rest.graph, ("initializer",))
    rest.graph.initializer.extend(x for x in model.graph.initializer if x.data_location != x.EXTERNAL)
    embed_external_data(rest, weights.bytes_of)
    graph, headers = rest.graph.SerializeToString(), []
    for tensor in held:
        size, bare = stored_size(tensor), TensorProto()
        copy_fields(tensor, bare, ("external_data", "data_location"))
        header = bare.SerializeToString() + field_header(TensorProto.RAW_DATA_FIELD_NUMBER, size)
        headers.append(field_header(GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + size) + header)
    length = len(graph) + sum(map(len, headers)) + sum(map(stored_size, held))
    file.write(field_header(ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
    for header, tensor in zip(headers, held, strict=True):
        file.writelines([header, weights.bytes_of(tensor)])


def save_model(
    model: ModelProto, weights: HeldWeights, path: Path, inputs: Iterable[Path], external_data: bool
) -> list[Path]:
    """The files that were written. Tensors that go to `path`.data are taken out of `model`."""
    if not external_data and tensor_bytes(model) <= _MAX_EMBEDDED_BYTES:
        with whole_file(path) as file:
            _write_embedded(model, weights, file)
        return [path]
    data_path = path.with_name(f"{path.name}.data")
    check_destination(data_path, inputs)
    with whole_file(path) as file, whole_file(data_path) as data_file:
        _move_tensors(model, weights, data_file, data_path.name)
        file.write(model.SerializeToString())
        for each in (file, data_file):  # a full disk shows here, while the older files are whole
            _sync(each)
        path.unlink(missing_ok=True)  # an older model must never be seen beside the new data
    return [path, data_path]
