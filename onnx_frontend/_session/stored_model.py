"""What a session keeps in order to load its model again, or to pickle it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from onnx_frontend._graph.errors import ModelError, printable
from onnx_frontend._loading.files import ModelSource, read_file
from onnx_frontend._loading.held_weights import HeldWeights
from onnx_frontend._loading.output_files import check_destination, save_model
from onnx_frontend._loading.protos import embed_external_data, external_reader, external_tensors
from onnx_frontend._loading.tensors import TensorReader
from onnx_frontend._replay.overrides import NO_OVERRIDES, Overrides

# A tensor's bytes, by the location, offset and length that the model gives for them, and their shape.
ExternalData = dict[tuple[str, str, str, tuple[int, ...]], bytes]


def _key(tensor: TensorProto) -> tuple[str, str, str, tuple[int, ...]]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    return fields.get("location", ""), fields.get("offset", ""), fields.get("length", ""), tuple(tensor.dims)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class StoredModel:
    """A file is remembered by its path, so that its bytes take no memory; anything else by its bytes."""

    def __init__(
        self,
        source: ModelSource,
        external_data: ExternalData | None = None,
        overrides: Overrides = NO_OVERRIDES,
    ) -> None:
        self.overrides = overrides
        self._external_data = external_data or {}
        self._stamps: dict[Path, tuple[int, int, int] | None] = {}
        self._kept: Path | bytes | None = None
        if isinstance(source, (str, os.PathLike)):
            self._kept = Path(source).absolute()
            self.watch([self._kept])
        elif isinstance(source, (bytes, bytearray, memoryview)):
            self._kept = bytes(source)
        elif isinstance(source, ModelProto):
            try:
                self._kept = source.SerializeToString()
            except (EncodeError, ValueError):  # over 2 GB: it runs, but cannot be stored
                self._kept = None

    def watch(self, files: Iterable[Path]) -> None:
        self._stamps.update({file: _stamp(file) for file in files})

    def _unchanged(self) -> Path | bytes:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise ModelError(
                    f"{printable(file)} was changed or removed after the session loaded it, and is needed "
                    "to pickle the session or to feed an initializer: make the session from bytes instead"
                )
        if self._kept is None:
            raise ModelError(
                "a ModelProto of over 2 GB is not kept, and is needed to pickle the session or to feed an "
                "initializer: save it with external data, and make the session from its path"
            )
        return self._kept

    def source(self) -> ModelSource:
        kept = self._unchanged()
        if not self._external_data or isinstance(kept, Path):
            return kept
        model = ModelProto.FromString(kept)
        embed_external_data(model, lambda tensor: self._external_data[_key(tensor)])
        return model

    def contents(self) -> tuple[bytes, ExternalData]:
        """With the overrides applied."""
        kept = self._unchanged()
        if isinstance(kept, bytes) and not self.overrides:
            return kept, self._external_data
        data, file = (kept, None) if isinstance(kept, bytes) else (read_file(kept), kept)
        model, read = (
            ModelProto.FromString(data),
            external_reader(TensorReader(self.overrides.data_anchor(file))),
        )
        if self.overrides:
            self.overrides.apply(model)
            data = model.SerializeToString()
        external_data = {_key(each): read(each) for each in external_tensors(model)}
        self._unchanged()
        return data, external_data

    def save(self, path: Path, external_data: bool) -> None:
        """As a model that needs none of the original's files."""
        check_destination(path, self._stamps)
        data, stored = self.contents()
        weights = HeldWeights(data)
        embed_external_data(weights.model, lambda tensor: stored[_key(tensor)])
        save_model(weights.model, weights, path, self._stamps, external_data)
