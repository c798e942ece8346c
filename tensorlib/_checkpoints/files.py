"""The two kinds of file: a zip archive since PyTorch 1.6, and before that pickles followed by storages."""

from __future__ import annotations

import codecs
import io
import zipfile
import zlib
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from tensorlib._checkpoints.builders import GLOBALS, Storage, counts
from tensorlib._checkpoints.unpickling import unpickle
from tensorlib._core.arrays import numpy
from tensorlib._core.dtypes import bool_, dtype
from tensorlib._core.layout import dense_layout
from tensorlib._core.tensor import allocate

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_CHUNK = 1 << 20
_DAMAGE = (
    ValueError, TypeError, LookupError, OverflowError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def _fill(storage: Storage, source: IO[bytes], is_big_endian: bool = False) -> None:
    values = numpy(storage)
    memory = values.view(np.uint8)
    for start in range(0, memory.size, _CHUNK):
        part = memory[start : start + _CHUNK]
        if len(data := source.read(part.size)) < part.size:
            raise EOFError("a storage that is cut short")
        part[:] = np.frombuffer(data, np.uint8)
    if storage.dtype is bool_:
        np.minimum(memory, 1, out=memory)
    if is_big_endian:
        values.byteswap(inplace=True)


class _Storages:
    """Allocates each as the pickle names it. They are filled afterwards."""

    def __init__(self, available_bytes: int) -> None:
        self.by_key: dict[str, Storage] = {}
        self._available = available_bytes

    def __call__(self, reference: Any) -> Storage:
        match reference:
            case tuple((str("storage"), dtype() as element, str(key), _, count, *view)) if all(
                each is None for each in view
            ):
                layout = dense_layout(element, counts([count]))
            case _:
                raise ValueError("a reference to something that is no storage")
        if key not in self.by_key:
            self._available -= layout.nbytes
            if self._available < 0:
                raise EOFError("storages that are larger than the file, which may be cut short")
            self.by_key[key] = Storage(allocate(layout))
        # Empty storages of any dtype may share a key.
        if layout.nbytes and (self.by_key[key].dtype, self.by_key[key].shape) != (element, layout.shape):
            raise ValueError("one storage with two dtypes or sizes")
        return self.by_key[key] if layout.nbytes else Storage(allocate(layout))


def _read_archive(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {each.filename: each for each in archive.infolist()}
        pickles = [name for name in members if name.rpartition("/")[2] == "data.pkl"]
        if len(pickles) != 1:
            raise UnpicklingError("it is a zip archive, but not one that torch.save wrote")
        folder = pickles[0].removesuffix("data.pkl")
        if f"{folder}constants.pkl" in members:
            raise UnpicklingError("it is a TorchScript program: save its state_dict() with torch.save")

        def opened(name: str) -> IO[bytes]:
            member = members[folder + name]
            if member.header_offset < 0 or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise ValueError("a member that is misplaced, or compressed in an unknown way")
            if not member.CRC:  # torch.save can be told to leave checksums out
                del member.CRC
            return archive.open(member)

        storages = _Storages(sum(each.file_size for each in members.values()))
        content = unpickle(io.BytesIO(opened("data.pkl").read()), GLOBALS, storages)
        is_big_endian = f"{folder}byteorder" in members and opened("byteorder").read(6) == b"big"
        for key, storage in storages.by_key.items():
            member = members.get(f"{folder}data/{key}")
            if member is None or member.file_size != storage.nbytes:
                raise ValueError(
                    f"the storage {key[:40]!r}, which is missing or not of {storage.nbytes:,} bytes"
                )
            _fill(storage, opened(f"data/{key}"), is_big_endian)
        return content


class _Bounded:
    """A buffered file allocates all that it is asked for, and a damaged pickle asks for anything."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self.readline = file, size, file.readline

    def read(self, size: int) -> bytes:
        return self._file.read(min(size, self._size))


def _read_legacy(file: IO[bytes], size: int) -> Any:
    storages, pickles = _Storages(size), _Bounded(file, size)
    # A magic number, a version, facts about the writer's machine, the content, and the order of its storages.
    *_, content, keys = [unpickle(pickles, GLOBALS, storages) for _ in range(5)]  # type: ignore[arg-type]
    if not (isinstance(keys, list) and all(type(key) is str for key in keys)) or sorted(keys) != sorted(
        storages.by_key
    ):
        raise ValueError("a list of storages that are not those of the tensors")
    for key in keys:
        if int.from_bytes(file.read(8), "little") != storages.by_key[key].numel():
            raise ValueError("a storage of another size than its tensors expect")
        _fill(storages.by_key[key], file)
    return content


def is_checkpoint(head: bytes) -> bool:
    return head.startswith(_ZIP_MAGIC) or _LEGACY_MAGIC in head


def mistaken_identity(head: bytes) -> str | None:
    """What a file that cannot be read is instead, by its first bytes."""
    if head.startswith(b"version ") and b"git-lfs" in head:
        return "it is a git-lfs pointer, not the checkpoint itself: run `git lfs pull`"
    if is_checkpoint(head):
        return "torch.save wrote it, so tensorlib.load reads it"
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") and 0 not in head:
        return "it is JSON: tensorlib.safetensors.load_file reads an index whose name ends in .json"
    return None if head else "it is empty"


def read_checkpoint(file: IO[bytes], label: str) -> Any:
    start, head = file.tell(), file.read(64)
    size = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    try:
        if not is_checkpoint(head):
            if head[4:9] == bytes(4) + b"{":
                raise UnpicklingError("it is a safetensors file, which tensorlib.safetensors.load_file reads")
            raise UnpicklingError(mistaken_identity(head) or "it is not a file that torch.save wrote")
        return _read_archive(file) if head.startswith(_ZIP_MAGIC) else _read_legacy(file, size)
    except UnpicklingError as error:
        raise UnpicklingError(f"load: cannot read {label}: {error}") from None
    except _DAMAGE as error:
        raise UnpicklingError(f"load: {label} is damaged or cut short: {str(error)[:300]}") from error
