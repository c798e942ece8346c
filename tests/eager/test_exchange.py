import base64
import copy
import gc
import os
import pickle
import sys
import weakref

import numpy as np
import pytest

import tensorlib as tl

DTYPES = [tl.bool, tl.uint8, tl.int16, tl.uint32, tl.int64, tl.float16, tl.bfloat16, tl.float32, tl.float64]
# Written by version 0.1.0. Every later version has to load it.
FROZEN_PICKLE = (
    b"\x80\x04\x8c\ttensorlib\x8c\x0f_rebuild_tensor\x93"
    b"(K\x01\x8c\x07float16K\x01K\x02\x86C\x04\x00>\x00\xc0tR."
)
# Likewise: a half Sequential(Linear(1, 1), ReLU()) for relu(2 * x - 1), then a function and three values.
FROZEN_MODULE = base64.b64decode(
    "gASVxgEAAAAAAAAojAx0ZW5zb3JsaWIubm6UjApTZXF1ZW50aWFskymBfSiMCHRyYWluaW5nlImMC19wYXJhbWV0ZXJzlH2MCF9i"
    "dWZmZXJzlH2MCF9tb2R1bGVzlH0ojAEwlGgAjAZMaW5lYXKTKYGUfShoAYloAn0ojAZ3ZWlnaHSUaACMCVBhcmFtZXRlcpOUjAl0"
    "ZW5zb3JsaWKUjA9fcmVidWlsZF90ZW5zb3KTlChLAYwHZmxvYXQxNpRLAUsBhkMCAEB0UoVSlIwEYmlhc5RoCGgKKEsBaAtLAYVD"
    "AgC8dFKFUpR1aAN9aAR9jBJfdHJhbnNpZW50X2J1ZmZlcnOUj4wLaW5fZmVhdHVyZXOUSwGMDG91dF9mZWF0dXJlc5RLAYwGX3No"
    "b3dulGgQaBGGaAdoDGgNaA51YowBMZRoAIwEUmVMVZMpgZR9KGgBiWgCfWgDfWgEfWgPj4wHaW5wbGFjZZSJaBJoFYV1YnVoD49o"
    "BWgGaBNoFHVijBd0ZW5zb3JsaWIubm4uZnVuY3Rpb25hbIwEc2lsdZNoCWgLk2gJjA1jaGFubmVsc19sYXN0k2gJjAdGb3JtdWxh"
    "k4wFeCArIDGMAXiGUnQu"
)


def samples(dtype):
    matrix = tl.arange(6).view(2, 3).to(dtype)
    return {"strided": matrix.t(), "shared": matrix[1], "scalar": matrix[1, 1], "empty": matrix[:0]}


def described(tensor):
    return tensor.dtype, tensor.shape, tensor.tolist()


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_numpy_shares_memory_and_keeps_it_alive(export):
    tensor = tl.arange(6.0).half().view(2, 3).t()
    array = export(tensor)
    tensor[0, 1] = 9
    del tensor
    gc.collect()
    tl.zeros(6, dtype=tl.float16)
    assert (array.dtype, array.tolist()) == (np.float16, [[0, 9], [1, 4], [2, 5]])


def test_array_protocol_options():
    tensor = tl.tensor([1.5], dtype=tl.bfloat16)
    assert np.asarray(tensor).dtype.name == "bfloat16"
    assert np.asarray(tensor, np.float32).tolist() == [1.5]
    assert not np.shares_memory(np.array(tensor), tensor.numpy())


def test_from_dlpack():
    array = np.arange(6.0).reshape(2, 3)
    assert tl.from_dlpack(array.T).data_ptr() == array.ctypes.data
    assert tl.from_dlpack(array.__dlpack__()).tolist() == array.tolist()
    assert tl.from_dlpack(array[::-1]).tolist() == array[::-1].tolist()
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        tl.from_dlpack(array).zero_()
    assert not np.asarray(tl.from_numpy(array)).flags.writeable
    with pytest.raises(TypeError, match="list does not support DLPack"):
        tl.from_dlpack([1])


class OldProducer:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


class Producer(OldProducer):
    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "offer", [Producer, OldProducer, lambda x: x.__dlpack__(), lambda x: x.__dlpack__(max_version=(1, 0))]
)
def test_every_form_of_dlpack_shares_memory_both_ways(offer, dtype):
    for tensor in samples(dtype).values():
        shared = tl.from_dlpack(offer(tensor))
        assert described(shared) == described(tensor)
        shared.fill_(1)
        assert (tensor == 1).all()


def test_a_capsule_keeps_its_memory_just_as_long_as_the_tensor_lives():
    array = np.ones(3)
    alive, shared = weakref.ref(array), tl.from_dlpack(array.__dlpack__())
    del array
    assert alive() is not None and shared.tolist() == [1, 1, 1]
    del shared
    assert alive() is None


def test_read_only_memory_stays_so_in_a_capsule():
    tensor = tl.from_numpy(np.frombuffer(bytes(4), np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        tl.from_dlpack(Producer(tensor)).zero_()
    with pytest.raises(BufferError, match="readonly"):
        tl.from_dlpack(OldProducer(tensor))


def test_a_capsule_is_used_once():
    tl.from_dlpack(capsule := np.ones(3).__dlpack__())
    with pytest.raises(BufferError, match="used before"):
        tl.from_dlpack(capsule)


def test_bfloat16_is_not_offered_as_integers():
    with pytest.raises((RuntimeError, BufferError), match="dtype"):
        np.from_dlpack(tl.ones(2, dtype=tl.bfloat16))


@pytest.mark.parametrize("dtype", DTYPES)
def test_pickle_and_copy(dtype):
    for tensor in samples(dtype).values():
        for twin in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
            assert described(twin) == described(tensor)
            assert not np.shares_memory(twin.zero_().numpy(), tensor.numpy())
        assert copy.copy(tensor).data_ptr() == tensor.data_ptr()


def test_the_pickle_format_is_stable():
    tensor = pickle.loads(FROZEN_PICKLE)
    assert described(tensor) == (tl.float16, (1, 2), [[1.5, -2]])
    assert tensor.__reduce__() == (tl._rebuild_tensor, (1, "float16", (1, 2), b"\x00>\x00\xc0"))


def test_a_stored_module_still_loads_and_runs():
    model, function, dtype, memory_format, formula = pickle.loads(FROZEN_MODULE)
    assert described(model(tl.tensor([[0.0], [3.0]]).half())) == (tl.float16, (2, 1), [[0], [5]])
    assert list(model.state_dict()) == ["0.weight", "0.bias"] and not model.training
    assert (function, dtype, memory_format) == (tl.nn.functional.silu, tl.float16, tl.channels_last)
    assert formula(tl.ones(())).item() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, "int8", (1,), b"a"), "format 2"),
        ((1, "int4", (1,), b"a"), "unknown dtype"),
        ((1, "int8", (-1, -1), b"a"), "invalid shape"),
        ((1, "int8", (2**40,), b"a"), "does not fit"),
    ],
)
def test_damaged_pickles(arguments, message):
    with pytest.raises(ValueError, match=message):
        tl._rebuild_tensor(*arguments)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_round_trip(path, dtype):
    tl.safetensors.save_file(samples(dtype), path)
    loaded = tl.safetensors.load_file(path)
    assert {name: described(each) for name, each in loaded.items()} == {
        name: described(each) for name, each in samples(dtype).items()
    }
    assert not loaded["strided"].zero_().any()


@pytest.mark.filterwarnings("error")
def test_conversion_on_loading(path):
    def convert(*values):
        tl.safetensors.save_file({"w": tl.tensor(values, dtype=tl.bfloat16), "n": tl.tensor(70000)}, path)
        return tl.safetensors.load_file(path, dtype=tl.float16)

    loaded = convert(1.5, 1e-9, -np.inf)
    assert described(loaded["w"]) == (tl.float16, (3,), [1.5, 0, -np.inf])
    assert loaded["n"].item() == 70000
    with pytest.raises(OverflowError, match=r"w \(1 of 2 values, up to 131072\)"):
        convert(1, -(2.0**17))
    with pytest.warns(RuntimeWarning, match=r"zero.*w \(1 of 2 values"):
        convert(1e-6, 1e-8)


def test_a_failed_save_leaves_the_old_file(path):
    tl.safetensors.save_file({"w": tl.ones(1)}, path)
    with pytest.raises(TypeError):
        tl.safetensors.save_file({"w": tl.zeros(1)}, path, metadata={"steps": 3})
    assert tl.safetensors.load_file(path)["w"].item() == 1
    assert os.listdir(path.parent) == [path.name]


def test_bad_files(path):
    with pytest.raises(FileNotFoundError):
        tl.safetensors.load_file(path)
    tl.safetensors.save_file({"w": tl.ones(9)}, path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="not a valid safetensors file"):
        tl.safetensors.load_file(path)


def test_the_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match=r"tensorlib\[safetensors\]"):
        tl.safetensors.load_file(path)
