import collections
import io
import json
import pickle
import random
import zipfile
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.checkpoint_files import Call, Global, Storage, archive, legacy, members, tensor, view, zipped

import tensorlib as tl

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)
PLAIN = {
    "epoch": 3, "best": -0.5, "seed": 2**70, "names": ["é", None, True], (1, "a"): {2, 3}, "raw": b"\xff\0",
    "milestones": collections.Counter([30, 60]), "empty": (b"", (), [], {}), "z": 1j,
}  # fmt: skip
both_formats = pytest.mark.parametrize("write", [zipped, legacy])


def load(data, **options):
    return tl.load(io.BytesIO(data), **options)


def training_checkpoint():
    storage = Storage(VALUES)
    state = collections.OrderedDict(
        whole=view(storage, 0, (3, 4), (4, 1)),
        part=view(storage, 5, (2, 2), (2, 4)),
        wide=view(storage, 8, (2, 4), (0, 1)),
        none=view(storage, 12, (0, 4), (4, 1)),
        mask=tensor(VALUES > 4),
        weight=Global("torch._utils._rebuild_parameter")(tensor(VALUES.astype(np.float16)), True, {}),
        bits=Global("torch._utils._rebuild_tensor_v3")(
            Storage(np.float16([1])), 0, (), (), False, {}, Global("torch.uint16")
        ),
    )
    state._metadata = {"": {"version": 1}}
    return {"model": state, "shape": Global("torch.Size")((2, 3)), "dtype": Global("torch.float16"), **PLAIN}


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_training_checkpoint(write, protocol, tmp_path):
    (tmp_path / "model.pt").write_bytes(write(training_checkpoint(), protocol))
    loaded = tl.load(tmp_path / "model.pt", map_location="cpu", weights_only=True)
    state = loaded.pop("model")
    assert loaded == {"shape": (2, 3), "dtype": tl.float16, **PLAIN}
    state["whole"][2, 1] = 77
    assert state["part"].tolist() == [[5, 77], [7, 11]] and state["wide"].tolist() == [[8, 77, 10, 11]] * 2
    assert state["none"].shape == (0, 4) and state["mask"].tolist() == (VALUES > 4).tolist()
    assert isinstance(state["weight"], tl.nn.Parameter) and state["weight"].tolist() == VALUES.tolist()
    assert (state["bits"].item(), state._metadata) == (0x3C00, {"": {"version": 1}})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64, ml_dtypes.bfloat16])
def test_an_archive_that_is_big_endian_and_was_compressed(dtype):
    files = members(tensor(VALUES.astype(dtype).byteswap())) | {"byteorder": b"big"}
    loaded = load(archive(files, zipfile.ZIP_DEFLATED))
    assert (loaded.dtype.name, loaded.tolist()) == (np.dtype(dtype).name, VALUES.tolist())


@both_formats
def test_every_nonzero_byte_is_true(write):
    assert load(write(tensor(np.uint8([0, 1, 7]).view(bool)))).sum().item() == 2


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_other_globals_are_named_and_not_called(write, protocol, tmp_path):
    marker = tmp_path / "marker"
    for name, stranger in ("Fraction", Fraction(1, 3)), ("mkdir", Global("os.mkdir")(str(marker))):
        with pytest.raises(pickle.UnpicklingError, match=name):
            load(write([tensor(VALUES), stranger], protocol), weights_only=False)
    assert not marker.exists()


def with_state(call, state):
    return Call(call.function, call.arguments, state)


@both_formats
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (view(Storage(VALUES), 1, (3, 4), (4, 1)), "past its storage"),
        (view(Storage(VALUES), 0, (3, 4), (5, 1)), "past its storage"),
        (view(Storage(VALUES), 11, (3,), (-1,)), "negative"),
        (view(Storage(VALUES), 0, (2**59, 2**59), (0, 0)), "overflows"),
        (view(Storage(VALUES), 0, (3, 4), (1,)), "damaged"),
        (view(tensor(VALUES), 0, (1,), (1,)), "no storage"),
        (with_state(tensor(VALUES), (None, {"_address": 8})), "unexpected Tensor"),
        (Global("builtins.bytearray")(2**40), "unexpected int"),
        (Global("builtins.set")(view(Storage(VALUES), 0, (2**40,), (0,))), "unexpected Tensor"),
    ],
)
def test_what_no_checkpoint_holds_is_refused(write, content, message):
    with pytest.raises(pickle.UnpicklingError, match=message):
        load(write(content))


def test_a_key_that_would_take_forever_to_hash():
    doubling = b"q\0h\0\x86"  # the top of the stack becomes a pair of itself
    with pytest.raises(pickle.UnpicklingError, match="key of more than"):
        load(archive({"data.pkl": b"\x80\2})" + doubling * 80 + b"Ns."}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\2\0\0\0\0\0\0\0{}", "safetensors"),
        (pickle.dumps([1]), "not a file that torch.save wrote"),
        (archive({"a.npy": b""}), "not one that torch.save wrote"),
        (archive(members(1) | {"constants.pkl": b""}), "TorchScript"),
        (archive(members(tensor(VALUES)) | {"data/0": bytes(8)}), "not of 48 bytes|larger than the file"),
        (zipped(tensor(VALUES)).replace(VALUES.tobytes(), bytes(48)), "CRC"),
        (zipped(tensor(VALUES))[:-30], "cut short"),
        (legacy(tensor(VALUES))[:-1], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_for_what_it_is(data, message):
    with pytest.raises(pickle.UnpicklingError, match=message):
        load(data)


def test_arguments_of_load():
    assert load(zipped(1), map_location=lambda storage, place: storage) == 1
    with pytest.raises(RuntimeError, match="CPU only"):
        load(zipped(1), map_location="cuda")
    with pytest.raises(TypeError, match="'rb'"):
        tl.load(io.StringIO("text"))


def mutated(data, generator):
    data = bytearray(data)
    if generator.random() < 0.3:  # a small integer: most are sizes, strides and offsets
        places = [at + 1 for at, byte in enumerate(data[:-1]) if byte == pickle.BININT1[0]]
        data[generator.choice(places)] = generator.randrange(16)
        return bytes(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        at, source, length = (generator.randrange(n) for n in (len(data), len(data), 12))
        data[at : at + generator.choice([0, 1, 1, 1, length])] = generator.choice(
            [generator.randbytes(1), bytes([length]), b"\xff" * length, data[source : source + length]]
        )
    return bytes(data)


def tensors_in(content):
    pending, seen = [content], set()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            pending += (
                each.values() if isinstance(each, dict) else each if isinstance(each, list | tuple) else ()
            )
            if isinstance(each, tl.Tensor):
                yield each


def fuzz(count, seed):
    """Each mutant is refused, or gives tensors that lie within their memory."""
    outcomes, content = collections.Counter(), training_checkpoint()
    files, whole = members(content), [legacy(content), legacy(content, 4), zipped(content)]
    whole.append(archive(files, zipfile.ZIP_DEFLATED))
    for number in range(count):
        generator = random.Random(f"{seed}/{number}")
        if number % 2:  # inside the archive, where no checksum gives it away
            data = archive(files | {"data.pkl": mutated(files["data.pkl"], generator)})
        else:
            data = mutated(generator.choice(whole), generator)
        try:
            loaded = load(data)
        except pickle.UnpicklingError:
            outcomes["refused"] += 1
            continue
        outcomes["loaded"] += 1
        for each in tensors_in(loaded):
            start = each.data_ptr() - each._owner.args[0]
            assert start >= 0 and start + each._layout.extent <= VALUES.nbytes, number
    return outcomes


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_mutants_are_refused_or_sound():
    outcomes = fuzz(1500, seed=0)
    assert min(outcomes["loaded"], outcomes["refused"]) > 100


SHARDS = {"a": "one.safetensors", "b": "two.safetensors", "é": "one.safetensors"}


@pytest.fixture
def index(tmp_path):
    tl.safetensors.save_file({"a": tl.tensor(1.0), "é": tl.tensor(3)}, tmp_path / "one.safetensors")
    tl.safetensors.save_file({"b": tl.tensor(1e6)}, tmp_path / "two.safetensors")
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {}, "weight_map": SHARDS}))
    return path


def values_in(path):
    return {name: each.item() for name, each in tl.safetensors.load_file(path).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_through_an_index_as_editors_save_it(index, encoding):
    text = json.dumps({"metadata": {"loss": np.nan}, "weight_map": SHARDS}, indent=2, ensure_ascii=False)
    (path := index.with_name("INDEX.JSON")).write_text(text, encoding, newline="\r\n")
    assert values_in(path) == {"a": 1, "b": 1e6, "é": 3}
    with pytest.raises(OverflowError, match=r"b \(1 of 1"):
        tl.safetensors.load_file(path, dtype=tl.float16)


def test_shards_in_a_cache_of_links(index, tmp_path_factory):
    snapshot = tmp_path_factory.mktemp("snapshot")
    for number, path in enumerate(list(index.parent.iterdir())):
        (snapshot / path.name).symlink_to(path.rename(path.with_name(f"blob{number}")))
    assert values_in(snapshot / index.name) == {"a": 1, "b": 1e6, "é": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a valid index"),
        ("[]", "no weight_map"),
        ('{"weight_map": {"b": "one.safetensors", "b": "two.safetensors"}}', "'b' is given twice"),
        (SHARDS | {"b": "../two.safetensors"}, "no file in its folder"),
        (SHARDS | {"b": None}, "no file in its folder"),
        (SHARDS | {"b": "three.safetensors"}, "three.safetensors', which is missing"),
        (SHARDS | {"c": "two.safetensors"}, "'c' in .*two.safetensors, which does not hold it"),
        ({"a": "one.safetensors"}, "holds 'é'"),
    ],
)
def test_an_index_that_does_not_match_its_shards(index, text, message):
    index.write_text(text if isinstance(text, str) else json.dumps({"weight_map": text}))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        values_in(index)


def test_shards_that_torch_save_wrote(index):
    index.with_name("two.bin").write_bytes(zipped({"b": tensor(np.array(5, np.float32))}))
    index.write_text(json.dumps({"weight_map": SHARDS | {"b": "two.bin"}}))
    assert values_in(index) == {"a": 1, "b": 5, "é": 3}
    index.with_name("two.bin").write_bytes(zipped({"b": 5}))
    with pytest.raises(ValueError, match="something else than tensors"):
        values_in(index)
    with pytest.raises(pickle.UnpicklingError, match="load_file reads an index"):
        tl.load(index)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), (zipped(1), "tensorlib.load reads")],
    ids=["pointer", "archive"],
)
def test_what_is_no_safetensors_file_is_named_for_what_it_is(tmp_path, data, message):
    (path := tmp_path / "model.safetensors").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        tl.safetensors.load_file(path)


def test_complex_tensors_in_safetensors(tmp_path):
    pytest.importorskip("safetensors", minversion="0.7")
    tl.safetensors.save_file({"z": tl.tensor(1 + 2j)}, path := tmp_path / "z.safetensors")
    with pytest.raises(TypeError, match="z is complex128"):
        tl.safetensors.save_file({"z": tl.tensor(1j, dtype=tl.complex128)}, path)
    assert values_in(path) == {"z": 1 + 2j}
