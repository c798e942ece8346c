"""Files and capsules from the real PyTorch."""

import io

import pytest

import tensorlib as tl

torch = pytest.importorskip("torch")
config = pytest.importorskip("torch.utils.serialization.config")

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES += ["complex64", "complex128"]


def described(tensor):
    return str(tensor.dtype).partition(".")[2], tuple(tensor.shape), tensor.tolist()


@pytest.mark.parametrize("form", ["zip", "no checksums", "legacy", "protocol 4"])
def test_what_torch_saves_is_loaded(form):
    x, file = torch.arange(12).view(3, 4), io.BytesIO()
    state = {name: x.to(getattr(torch, name)).t()[1:] for name in DTYPES}
    state |= torch.nn.BatchNorm1d(2).state_dict(keep_vars=True)
    state |= {"buffer": torch.nn.Buffer(x), "none": torch.empty(0, 3), "no integers": torch.empty(0).long()}
    if form != "legacy":
        state["uint16"] = x.to(torch.uint16)
    state["weight"].note = "an attribute"
    options = {"legacy": {"_use_new_zipfile_serialization": False}, "protocol 4": {"pickle_protocol": 4}}
    with config.patch({"save.compute_crc32": form != "no checksums"}):
        torch.save([state, x.shape, x.device, x.dtype], file, **options.get(form, {}))
    file.seek(0)
    loaded, *rest = tl.load(file)
    assert rest == [(3, 4), tl.device("cpu"), tl.int64] and list(loaded) == list(state)
    assert list(map(described, loaded.values())) == list(map(described, state.values()))


@pytest.mark.parametrize("name", DTYPES)
def test_dlpack_shares_memory_both_ways(name):
    theirs = torch.zeros(2, 3, dtype=getattr(torch, name)).t()
    tl.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))[0, 1] = 1
    ours = tl.from_dlpack(theirs)
    torch.from_dlpack(ours)[2, 0] = 1
    assert described(ours) == described(theirs) == (name, (3, 2), [[0, 1], [0, 0], [1, 0]])
