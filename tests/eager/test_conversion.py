import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support.pointwise_cases import ALL_HALVES, assert_same, rounded, seeded, strided_tensors

import tensorlib as tl

NAMES = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
TRICKY = 1 + 2**-11 + 2**-30  # 1 through float32, and 1 + 2**-10 when rounded once


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_to_half_at_every_midpoint(wide):
    bits = np.arange(0x7C00, dtype=np.uint16)
    low, high = bits.view(np.float16), (bits + 1).view(np.float16)
    middle = ((low.astype(float) + np.minimum(high.astype(float), 65536)) / 2).astype(wide)
    x = np.stack([np.nextafter(middle, wide(0)), middle, np.nextafter(middle, wide(np.inf))])
    expected = np.stack([low, np.where(bits % 2, high, low), high])
    assert_same(tl.tensor(np.stack([x, -x])).half(), np.stack([expected, -expected]), np.float16)


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_every_half_widens_exactly(wide):
    assert_same(tl.from_numpy(ALL_HALVES).to(getattr(tl, wide)), rounded(ALL_HALVES, wide), wide)


def test_bfloat16_rounds_once_to_even():
    x = tl.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-40], dtype=tl.float64)
    assert x.bfloat16().tolist() == [1, 1 + 2**-6, 1 + 2**-7]


def test_every_pair_of_dtypes():
    for source, target in itertools.product(NAMES, repeat=2):
        values = [0, 1, 1] if "bool" in (source, target) else [0, 1, 127]
        result = tl.tensor(values, dtype=getattr(tl, source)).to(getattr(tl, target))
        assert (result.dtype.name, result.tolist()) == (target, values)


@seeded
@given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9))
def test_copies_over_layouts(data, shape):
    source, target = (data.draw(st.sampled_from(["float16", "float32", "float64", "int16"])) for _ in "st")
    x, out = data.draw(strided_tensors(shape, source)), data.draw(strided_tensors(shape, target))
    assert x.contiguous().is_contiguous()
    assert_same(x.contiguous(), x.numpy(), source)
    assert_same(x.to(out), x.numpy(), target)
    assert_same(out.copy_(x), x.numpy(), target)
    assert_same(out.fill_(3), np.full(shape, 3), target)


def test_to_copies_only_when_it_must():
    x = tl.ones(2)
    assert x.to("cpu") is x.to(x) is x.to(tl.device("cpu"), tl.float) is x.float() is x.cpu() is x
    for copy in (x.to(copy=True), x.to(tl.float, False, True), x.clone(), tl.tensor(x)):
        assert copy.data_ptr() != x.data_ptr() and copy.equal(x)
    assert x.to(device="cpu", dtype=tl.half).dtype is x.type(tl.half).dtype is x.type_as(x.half()).dtype
    assert x.detach().data_ptr() == x.data_ptr()


def test_channels_last():
    x = tl.arange(120).reshape(2, 3, 4, 5)
    y = x.contiguous(memory_format=tl.channels_last)
    assert y.equal(x) and y.is_contiguous(memory_format=tl.channels_last) and not y.is_contiguous()
    assert y.stride() == y.half().stride() == y.clone().stride() == tl.ones_like(y).stride() == (60, 1, 15, 3)
    assert y.to(memory_format=tl.contiguous_format).stride() == x.stride()
    assert pickle.loads(pickle.dumps(tl.channels_last)) is tl.channels_last
    with pytest.raises(RuntimeError, match="4 dimensions"):
        x[0].contiguous(memory_format=tl.channels_last)


def test_python_values():
    x = tl.tensor([[2.5]], dtype=tl.half)
    assert (x.item(), float(x), int(x), bool(x), f"{x[0, 0]:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert "abc"[tl.tensor(1)] == "b"
    assert [row.tolist() for row in tl.arange(4).reshape(2, 2).T] == [[0, 2], [1, 3]]
    for error, call in [(RuntimeError, bool), (RuntimeError, tl.Tensor.item), (ValueError, float)]:
        with pytest.raises(error, match="one element"):
            call(tl.ones(2))
    with pytest.raises(TypeError, match="integer tensor"):
        range(x)
    with pytest.raises(TypeError, match="zero-dimensional"):
        iter(x[0, 0])


@pytest.mark.parametrize(
    "data, dtype",
    [
        (1, tl.int64), ([True], tl.bool), ([[1, 2.5]], tl.float32), ([], tl.float32), (range(3), tl.int64),
        (np.ones(2), tl.float64), (np.float16(1), tl.float16), ([np.ones(2)], tl.float64),
        (np.arange(3)[::-1], tl.int64), ([tl.ones(()).half()], tl.float16),
    ],
)  # fmt: skip
def test_tensor_infers_its_dtype(data, dtype):
    assert tl.tensor(data).dtype is dtype
    assert tl.tensor(data).tolist() == np.array(data).tolist()


def test_as_tensor_shares_and_tensor_copies():
    array = np.zeros(2)
    shared, copied = tl.as_tensor(array), tl.tensor(array)
    array[0] = 1
    assert (shared.tolist(), copied.tolist()) == ([1, 0], [0, 0])


def test_python_floats_round_once():
    x = tl.empty(1, dtype=tl.half)
    made = [x.new_tensor([TRICKY]), x.new_full((1,), TRICKY), tl.full_like(x, TRICKY), x.fill_(TRICKY)]
    made += [tl.arange(TRICKY, 2, dtype=tl.half), tl.linspace(TRICKY, 2, 1, dtype=tl.half)]
    assert [each.item() for each in made] == [1 + 2**-10] * 6


def test_factories():
    assert_same(tl.zeros(2, 3), np.zeros((2, 3)), np.float32)
    assert_same(tl.ones(size=(2,), dtype=tl.bool), [1, 1], bool)
    assert_same(tl.full((1,), 2**63 - 1), [2**63 - 1], np.int64)
    assert_same(tl.tensor([1, 2**64 - 1], dtype=tl.uint64), np.uint64([1, 2**64 - 1]), np.uint64)
    assert_same(tl.eye(2, 3, dtype=tl.half), np.eye(2, 3), np.float16)
    assert_same(tl.arange(5, 0, -2), [5, 3, 1], np.int64)
    assert_same(tl.arange(4100, dtype=tl.half), np.arange(4100), np.float16)
    assert_same(tl.arange(0, 1, 0.25), [0, 0.25, 0.5, 0.75], np.float32)
    assert_same(tl.linspace(0, 1, 3), [0, 0.5, 1], np.float32)
    assert_same(tl.logspace(0, 2, 3), [1, 10, 100], np.float32)
    assert_same(tl.ones(1).half().new_zeros(2), [0, 0], np.float16)


@pytest.mark.parametrize(
    "error, message, call",
    [
        (RuntimeError, "CPU only", lambda: tl.zeros(1, device="cuda")),
        (RuntimeError, "CPU only", lambda: tl.ones(1).to("mps")),
        (RuntimeError, "CPU only", lambda: tl.device("cuda", 0)),
        (RuntimeError, "gradients", lambda: tl.tensor([1.0], requires_grad=True)),
        (RuntimeError, "gradients", lambda: setattr(tl.ones(1), "requires_grad", True)),
        (RuntimeError, "gradients", lambda: tl.set_grad_enabled(True)),
        (RuntimeError, "negative", lambda: tl.empty(-1)),
        (RuntimeError, "overflow", lambda: tl.empty(2**40, 2**40)),
        (RuntimeError, "overflow", lambda: tl.full((1,), 1e5, dtype=tl.half)),
        (RuntimeError, "overflow", lambda: tl.full((1,), np.nan, dtype=tl.long)),
        (RuntimeError, "overflow", lambda: tl.tensor([300], dtype=tl.uint8)),
        (RuntimeError, "overflow", lambda: tl.tensor([2**70])),
        (RuntimeError, "steps of 0", lambda: tl.arange(0, 1, 0)),
        (RuntimeError, "broadcast", lambda: tl.ones(2).copy_(tl.ones(3))),
        (ValueError, "shape", lambda: tl.tensor([[1], [1, 2]])),
        (TypeError, "expected numbers", lambda: tl.tensor(["1"])),
        (TypeError, "expected numbers", lambda: tl.tensor([None])),
        (TypeError, "dtype", lambda: tl.zeros(1, dtype=np.float16)),
        (TypeError, "size", tl.zeros),
        (TypeError, "iinfo", lambda: tl.finfo(tl.long)),
    ],
)
def test_errors_name_their_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_gradient_modes_are_accepted():
    for decorate in (
        tl.no_grad,
        tl.no_grad(),
        tl.inference_mode,
        tl.inference_mode(),
        tl.set_grad_enabled(False),
    ):
        assert decorate(lambda x: x + 1)(1) == 2
    with tl.no_grad(), tl.inference_mode():
        assert not (tl.is_grad_enabled() or tl.ones(1).requires_grad or tl.cuda.is_available())


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_finfo(name):
    ours, expected = tl.finfo(getattr(tl, name)), np.finfo(name)
    for field in ("bits", "eps", "min", "max", "tiny"):
        assert getattr(ours, field) == getattr(expected, field)
    assert ours.resolution == 10.0**-expected.precision


@pytest.mark.parametrize("name", NAMES[1:9])
def test_iinfo(name):
    ours, expected = tl.iinfo(getattr(tl, name)), np.iinfo(name)
    assert (ours.bits, ours.min, ours.max) == (expected.bits, expected.min, expected.max)


@pytest.mark.parametrize(
    "tensor, text",
    [
        (tl.tensor([1.0, -20.0]), "tensor([  1., -20.])"),
        (
            tl.tensor([[0.5], [np.inf]]).half(),
            "tensor([[0.5000],\n        [   inf]], dtype=tensorlib.float16)",
        ),
        (tl.tensor(1e-6), "tensor(1.0000e-06)"),
        (tl.tensor([1.5]).bfloat16(), "tensor([1.5000], dtype=tensorlib.bfloat16)"),
        (tl.tensor([True, False]), "tensor([ True, False])"),
        (tl.arange(5000), "tensor([   0,    1,    2, ..., 4997, 4998, 4999])"),
        (tl.empty(0, 2), "tensor([], size=(0, 2))"),
    ],
)
def test_repr(tensor, text):
    assert repr(tensor) == text
