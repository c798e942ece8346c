"""Writes checkpoints as `torch.save` does, without torch."""

import io
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np

_STORAGES = {"float16": "Half", "float32": "Float", "int64": "Long", "bool": "Bool", "bfloat16": "BFloat16"}


@dataclass
class Global:
    name: str

    def __call__(self, *arguments):
        return Call(self, arguments)


@dataclass
class Call:
    function: Global
    arguments: tuple
    state: object = None

    def __reduce__(self):
        return self.function, self.arguments, self.state


@dataclass(eq=False)
class Storage:
    values: np.ndarray


def view(storage, offset, shape, strides):
    return Global("torch._utils._rebuild_tensor_v2")(storage, offset, shape, strides, False, {})


def tensor(values):
    strides = tuple(step // values.itemsize for step in values.strides)
    return view(Storage(values), 0, values.shape, strides)


class _Pickler(pickle._Pickler):  # the one in Python, which can be made to name a module that is not there
    def __init__(self, file, protocol, is_legacy):
        super().__init__(file, protocol)
        self.storages, self.tail = {}, (None,) if is_legacy else ()

    def save(self, value, save_persistent_id=True):
        if not isinstance(value, Global):
            return super().save(value, save_persistent_id)
        return self.write(pickle.GLOBAL + "{}\n{}\n".format(*value.name.rsplit(".", 1)).encode())

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key = self.storages.setdefault(value, str(len(self.storages)))
        kind = Global(f"torch.{_STORAGES[value.values.dtype.name]}Storage")
        return "storage", kind, key, "cuda:0", value.values.size, *self.tail


def members(content, protocol=2):
    pickler = _Pickler(file := io.BytesIO(), protocol, is_legacy=False)
    pickler.dump(content)
    storages = {f"data/{key}": each.values.tobytes() for each, key in pickler.storages.items()}
    return {"data.pkl": file.getvalue(), "byteorder": b"little", **storages, "version": b"3\n"}


def archive(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        for name, data in members.items():
            written.writestr(zipfile.ZipInfo(f"model/{name}"), data, compression)
    return file.getvalue()


def zipped(content, protocol=2):
    return archive(members(content, protocol))


def legacy(content, protocol=2):
    """As before PyTorch 1.6."""
    pickler = _Pickler(file := io.BytesIO(), protocol, is_legacy=True)
    for each in 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}:
        pickle.dump(each, file, protocol)
    pickler.dump(content)
    pickle.dump(list(pickler.storages.values()), file, protocol)
    for each in pickler.storages:
        file.write(each.values.size.to_bytes(8, "little") + each.values.tobytes())
    return file.getvalue()
