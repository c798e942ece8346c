"""A seed gives the values of NumPy's PCG64 generator, whatever is drawn in between."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import nn

BITS = {tl.float16: 11, tl.bfloat16: 8, tl.float32: 24, tl.float64: 53}
COUNTS = [0, 1, 2, 7, 512, 513, 2049, 5000]


@pytest.fixture
def twin():
    tl.manual_seed(5)
    source = np.random.Generator(np.random.PCG64(5))
    yield source
    ours = tl.default_generator.__getstate__()["_stream"]
    assert ours.bit_generator.state == source.bit_generator.state


def assert_same_bits(got, values):
    want = tl.tensor(values).to(got.dtype)
    assert got.shape == want.shape
    assert got.flatten().contiguous().view(tl.uint8).equal(want.flatten().view(tl.uint8))


def uniform(source, shape, dtype, a, b):
    steps = 1 << BITS[dtype]
    values = source.integers(steps, size=shape) * ((b - a) / steps) + a
    return np.where(tl.tensor(values).to(dtype).double().numpy() >= b, a, values)


def test_millions_of_normal_numbers(twin):
    for count in 1_000_001, 2_000_000:
        assert_same_bits(tl.randn(count), twin.standard_normal(count, np.float32))


@pytest.mark.parametrize("dtype", BITS)
def test_distributions_take_turns_on_one_stream(twin, dtype):
    wide = np.float64 if dtype is tl.float64 else np.float32
    for count in COUNTS:
        x = tl.empty(count, dtype=dtype)
        for mean, std in (0, 1), (0.1, 0.02), (np.float64(0.1), np.sqrt(0.3)):
            values = twin.standard_normal(count, wide)
            values *= std
            values += mean
            assert_same_bits(x.normal_(mean, std), values)
        for a, b in (0, 1), (-0.036, 0.036), (1000, 1001), (3, 3):
            assert_same_bits(x.uniform_(a, b), uniform(twin, count, dtype, a, b))
        assert_same_bits(x.random_(-3, 100), twin.integers(-3, 100, count))
        assert_same_bits(x.exponential_(2), twin.exponential(0.5, count))
        assert_same_bits(x.bernoulli_(0.3), twin.random(count) < 0.3)
        chances = tl.linspace(0, 1, count, dtype=dtype)
        assert_same_bits(chances.bernoulli(), twin.random(count) < chances.double().numpy())
        assert_same_bits(tl.randperm(count), twin.permutation(count))


@pytest.mark.parametrize("span", [1, 2, 1000, 3 << 30, 1 << 32, (1 << 32) + 1, 3 << 62, 1 << 64])
def test_integers_of_every_width(twin, span):
    for dtype, low in (tl.int64, -(1 << 63)), (tl.uint64, 0):
        got = tl.randint(low, low + span, (999,), dtype=dtype)
        assert got.tolist() == twin.integers(low, low + span, 999, dtype.name).tolist()


def test_strided_tensors_are_filled_in_the_order_of_their_indices(twin):
    x = tl.zeros(6, 10)[:, ::2].T
    assert_same_bits(x.normal_(), twin.standard_normal((5, 6), np.float32))
    chances = tl.linspace(0, 1, 6)
    assert_same_bits(x.bernoulli_(chances), twin.random((5, 6)) < chances.numpy())


@pytest.mark.parametrize("chance", [-0.1, 1.5, math.nan])
def test_a_bad_chance_draws_and_writes_nothing(twin, chance):
    x, chances = tl.rand(0).new_full((600,), 7), tl.full((600,), 0.5)
    chances[-1] = chance
    for call in chances.bernoulli, lambda: x.bernoulli_(chances), lambda: x.bernoulli_(chance):
        with pytest.raises(RuntimeError, match="every probability"):
            call()
    assert (x == 7).all()


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32])
def test_layers_start_from_the_same_stream(twin, dtype):
    layer = nn.Linear(25, 99, dtype=dtype)
    for each in layer.weight, layer.bias:
        assert_same_bits(each, uniform(twin, each.shape, dtype, -0.2, 0.2))
    assert_same_bits(nn.Embedding(9, 5, dtype=dtype).weight, twin.standard_normal((9, 5), np.float32))


def test_attention_draws_its_input_projections_first(twin):
    layer, bound = nn.MultiheadAttention(4, 2), math.sqrt(2 / 16) * math.sqrt(3)
    assert_same_bits(layer.in_proj_weight, uniform(twin, (12, 4), tl.float32, -bound, bound))
    assert_same_bits(layer.out_proj.weight, uniform(twin, (4, 4), tl.float32, -0.5, 0.5))
    twin.random(4, np.float32)  # the bias, which is then cleared
    assert list(layer.state_dict()) == ["in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"]
    assert not layer.out_proj.bias.any() and not layer.in_proj_bias.any()


def test_a_thread_that_is_late_to_start_a_stream_joins_the_one_in_use(monkeypatch):
    generator, drawn, make = tl.Generator(), [], np.random.PCG64

    def overtaken(seed):
        monkeypatch.undo()
        drawn.append(tl.rand(2, generator=generator))
        return make(seed)

    monkeypatch.setattr(np.random, "PCG64", overtaken)
    drawn.append(tl.rand(2, generator=generator))
    assert tl.cat(drawn).equal(tl.rand(4, generator=tl.Generator()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("drawn", [None, 3])
def test_a_copy_of_a_generator_goes_on_from_the_same_place(duplicate, drawn):
    first = tl.Generator().manual_seed(1)
    if drawn:
        tl.rand(drawn, generator=first)
    second = duplicate(first)
    assert tl.randn(9, generator=first).equal(tl.randn(9, generator=second))


def test_threads_that_share_a_generator_get_different_parts_of_its_stream(twin):
    tl.rand(0)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: tl.randint(1 << 62, (20_000,)), range(8)))
    assert np.array_equal(np.sort(tl.cat(parts).numpy()), np.sort(twin.integers(1 << 62, size=160_000)))
