"""Reads a model, and says what a file is when it is not one."""

from __future__ import annotations

import codecs
import os
import re
import stat
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_frontend._graph.errors import ModelError, printable
from onnx_frontend._loading.text_formats import as_binary, text_format_of

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_PROTOBUF_LIMIT = 1 << 31
_PICKLE_STARTS = [bytes([0x80, protocol]) for protocol in range(2, 6)]
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def is_lfs_pointer(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).startswith(b"version ") and b"git-lfs" in head[:64]


def _is_text(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not _CONTROL_BYTES.search(head)


def _mistaken_identity(head: bytes) -> str | None:
    if not head:
        return "is empty"
    if is_lfs_pointer(head):
        return "is a git-lfs pointer, not the model itself: run `git lfs pull`"
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        return "is a safetensors file, which holds weights but no graph: tensorlib.safetensors reads it"
    if head.startswith(b"PK\x03\x04") or head[:2] in _PICKLE_STARTS:
        return "is a zip archive or a pickle, such as a PyTorch checkpoint: export it with torch.onnx.export"
    if head.startswith(b"GGUF") or head[4:8] in (b"ORTM", b"TFL3"):
        return "is a GGUF, ORT or TFLite model, not ONNX"
    if head.startswith(_COMPRESSED_STARTS):
        return "is compressed: unpack it first"
    if head.removeprefix(codecs.BOM_UTF8).lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not a model: the download probably failed"
    return None


def _why_unreadable(data: bytes) -> str:
    if identity := _mistaken_identity(data[:128]):
        return identity
    if _is_text(data[:128]) and b"{" in data:
        return (
            "is text, not an ONNX file: a model in a text format is read from a file whose name ends in "
            ".onnxtxt, .textproto or .json"
        )
    if data.count(b"\r\n") == data.count(b"\n") > 3:  # in protobuf, 10 is the commonest tag
        return "is damaged: its line ends were converted, as git's autocrlf and FTP do to text"
    return "is truncated, damaged or not an ONNX file, or its subgraphs nest too deep for protobuf"


def read_file(path: str | os.PathLike[str]) -> bytes:
    """The model in the binary format."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{printable(path)} is not a regular file")
        with open(path, "rb") as file:
            if status.st_size >= _PROTOBUF_LIMIT:
                what = _mistaken_identity(file.read(128)) or "is over 2 GB, which an ONNX file cannot be"
                raise ModelError(f"{printable(path)} {what}")
            data = file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {printable(path)}: {getattr(error, 'strerror', error)}") from error
    if (syntax := text_format_of(Path(path))) and _is_text(data[:128]) and not _mistaken_identity(data[:128]):
        return as_binary(data, syntax, printable(path))
    return data


def read_model(source: ModelSource) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external data, and its file if it came from one."""
    path = None
    if isinstance(source, onnx.ModelProto):
        model, label = source, "the model"
    else:
        if isinstance(source, (str, os.PathLike)):
            data, path, label = read_file(source), Path(source).absolute(), printable(source)
        elif isinstance(source, (bytes, bytearray, memoryview)):
            data, label = bytes(source), "the model"
        else:
            raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
        model = onnx.ModelProto()
        try:
            model.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError) as error:
            raise ModelError(f"{label} {_why_unreadable(data)}") from error
        if not model.HasField("graph") and (identity := _mistaken_identity(data[:128])):
            raise ModelError(f"{label} {identity}")
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"{label} has no {missing}: it is truncated or not an ONNX model")
    return model, path
