"""Small calls take shortcuts through caches and kernels. They give what the long way gives."""

import math
import operator

import numpy as np
import pytest

import tensorlib as tl

NUMERIC = ["uint8", "int8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "int32", "int64"])
def test_sequences_round_once(name):
    dtype = getattr(tl, name)
    for count in 0, 1, 2, 511, 513, 40_000:
        cases = [
            (tl.arange(-7, 3 * count - 7, 3, dtype=dtype), np.arange(count) * 3 - 7),
            (
                tl.arange(0.3, 0.25 + count / 10 + (not count) / 20, 0.1, dtype=dtype),
                np.arange(count) * 0.1 + 0.3,
            ),
            (tl.linspace(900.1, -2.3, count, dtype=dtype), np.linspace(900.1, -2.3, count)),
        ]
        for got, want in cases:
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal(got.numpy(), want.astype(name))


def test_whole_sequences_are_exact_to_the_ends_of_int64():
    bounds = -(1 << 63), (1 << 63) - 1, (1 << 62) + 1
    assert tl.arange(*bounds).tolist() == list(range(*bounds))


def test_doubles_beside_each_tie_between_halves_round_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [1e300, 1e-300, np.nan]]
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(tl.tensor(values).half().numpy(), values.astype(np.float16))


def test_kept_numbers_are_told_apart():
    for value in 0.0, -0.0, 0, 0.0:
        assert math.copysign(1, tl.full((2,), value, dtype=tl.float16)[0].item()) == math.copysign(1, value)
    assert [tl.full((), each).dtype for each in (1, 1.0, True)] == [tl.int64, tl.float32, tl.bool]
    assert [tl.arange(each).dtype for each in (2, 2.0)] == [tl.int64, tl.float32]


@pytest.mark.parametrize(
    "make",
    [lambda: tl.full((), 2.0), lambda: tl.tensor(2.0), lambda: tl.tensor([2]), lambda: tl.arange(2, 3)],
)
def test_a_result_shares_no_memory_with_the_next(make):
    make().add_(1)
    assert make().item() == 2


@pytest.mark.parametrize("count", [1, 11, 12, 23])
def test_any_number_of_parts_is_joined(count):
    parts = [np.arange(6).reshape(3, 2).T.astype(["int32", "float32"][i % 2]) + i for i in range(count)]
    tensors = [tl.from_numpy(each) for each in parts]
    for dim in 0, -1:
        assert tl.stack(tensors, dim).tolist() == np.stack(parts, dim).tolist()
        assert tl.cat([tl.zeros(0), *tensors], dim).tolist() == np.concatenate(parts, dim).tolist()


@pytest.mark.parametrize("name", ["bool", *NUMERIC])
def test_elements_become_python_numbers(name):
    values = np.array([0, -3, 100]).astype(name)
    x, want = tl.from_numpy(values), values.tolist()
    for got in x.tolist(), [each.item() for each in x]:
        assert got == want and type(got[1]) is type(want[1])


@pytest.mark.parametrize("name", ["uint8", "int16", "int32", "int64"])
def test_integers_meet_numbers_on_either_side(name):
    values = np.array([1, 2, 7, 120], name)
    x = tl.from_numpy(values)
    for function in operator.add, operator.sub, operator.floordiv, operator.mod, operator.and_, operator.lt:
        for got, want in (function(x, 7), function(values, 7)), (function(7, x), function(7, values)):
            np.testing.assert_array_equal(got.numpy(), want, strict=True)
    np.testing.assert_array_equal((~x).numpy(), ~values, strict=True)


@pytest.mark.parametrize("name", ["int32", "int64", "float16"])
@pytest.mark.parametrize(("low", "high"), [(0, None), (None, 0), (-1, 2), (2, -1)])
def test_clamping_to_numbers(name, low, high):
    values = np.arange(-3, 4).astype(name)
    want, x = np.clip(values, low, high), tl.tensor(values)
    for got in x.clamp(low, high), x.clamp_(low, high), x:
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


def test_a_failed_division_in_place_changes_nothing():
    x = tl.tensor([4, 6])
    for divisor in 0, tl.tensor([2, 0]):
        with pytest.raises(RuntimeError, match="divided by zero"):
            x //= divisor
    assert x.tolist() == [4, 6]
