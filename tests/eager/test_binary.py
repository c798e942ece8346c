import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.pointwise_cases import ALL_HALVES, assert_same, seeded, strided_tensors, ulp_error

import tensorlib as tl

DTYPES = ["float16", "float32", "float64", "int8", "int32", "int64"]
EXACT = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum,
    "fmax": np.fmax, "fmin": np.fmin, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "logical_and": np.logical_and, "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}  # fmt: skip
FLOAT_ONLY = {
    "div": np.divide, "pow": np.power, "atan2": np.arctan2, "fmod": np.fmod, "remainder": np.remainder,
    "floor_divide": np.floor_divide, "hypot": np.hypot, "copysign": np.copysign,
}  # fmt: skip


def draw_operands(data, count, dtypes):
    shapes = data.draw(mutually_broadcastable_shapes(num_shapes=count, min_side=0, max_side=19, max_dims=3))
    return [data.draw(strided_tensors(shape, data.draw(st.sampled_from(dtypes)))) for shape in shapes[0]]


def wide(tensor):
    return tensor.numpy().astype(np.float64)


@seeded
@given(st.data())
def test_exact_operations_over_layouts_and_dtypes(data):
    a, b = draw_operands(data, 2, DTYPES)
    common = tl.result_type(a, b)
    for name, function in EXACT.items():
        expected = function(wide(a), wide(b))
        if expected.dtype != bool and not common.is_floating_point:
            expected = expected.astype(np.int64)
        assert_same(getattr(tl, name)(a, b), expected, bool if expected.dtype == bool else common.name)


@seeded
@given(st.data())
def test_rounding_operations_over_layouts_and_dtypes(data):
    a, b = draw_operands(data, 2, DTYPES[:2])
    for name, function in FLOAT_ONLY.items():
        with np.errstate(all="ignore"):
            expected = np.asarray(function(wide(a), wide(b)))
        assert ulp_error(getattr(a, name)(b), expected) <= (1 if name == "hypot" else 0.501), name


@seeded
@given(st.data())
def test_three_operands_over_layouts(data):
    dtype = data.draw(st.sampled_from(DTYPES[:3]))
    a, b, c = draw_operands(data, 3, [dtype])
    x, y, z = map(wide, (a, b, c))
    assert_same(tl.where(a > 0, b, c), np.where(x > 0, y, z), dtype)
    assert_same(a.clamp(b, c), np.minimum(np.maximum(x, y), z), dtype)
    assert_same(a.addcmul(b, c, value=0.5), x + 0.5 * y * z, dtype)
    assert_same(a.lerp(b, c), x + z * (y - x), dtype)
    assert_same(a.masked_fill(b < 0, -np.inf), np.where(y < 0, -np.inf, x), dtype)


@pytest.mark.parametrize(
    "a, b, expected",
    [
        (tl.ones(1).half(), tl.ones(1), tl.float32),
        (tl.ones(1).half(), tl.ones(()).double(), tl.float16),
        (tl.ones(1).half(), tl.ones(1).bfloat16(), tl.float32),
        (tl.ones(1).half(), tl.ones(1).long(), tl.float16),
        (tl.ones(1).byte(), tl.ones(1).char(), tl.int16),
        (tl.ones(1).int(), tl.ones(()).long(), tl.int32),
        (tl.ones(1).int(), tl.ones(()).double(), tl.float64),
        (tl.ones(1).int(), 2.5, tl.float32),
        (tl.ones(1).bool(), 2, tl.int64),
        (tl.ones(1).bool(), True, tl.bool),
    ],
)
def test_promotion(a, b, expected):
    assert (a + b).dtype is (b * a).dtype is tl.result_type(a, b) is expected


def test_python_numbers_are_not_rounded_to_half():
    x = tl.tensor([2.0**-9, -0.375], dtype=tl.half)
    assert (x * 131072.0).tolist() == (131072 * x).tolist() == [256, -49152]
    assert x.add(x, alpha=131071).tolist() == x.mul_(131072).tolist() == [256, -49152]
    assert (tl.tensor([60000], dtype=tl.half) // 70000.0).item() == 0
    assert (tl.tensor([2048], dtype=tl.half) < 2048.5).item()


def test_composites_round_once():
    big = tl.tensor([60000.0], dtype=tl.half)
    assert tl.addcmul(-big, big, big, value=1 / 60000).abs().item() < 0.01
    assert tl.lerp(-big, big, 0.5).item() == 0
    assert tl.addcdiv(-big, big, tl.tensor([0.5]).half()).item() == 60000


@pytest.mark.parametrize("exponent", [1, 2, 3, 0.5, -0.5, -1, -2, 0, 2.5])
def test_powers_of_every_finite_half(exponent):
    x = ALL_HALVES[np.isfinite(ALL_HALVES) & (ALL_HALVES != 0)]
    with np.errstate(all="ignore"):
        assert ulp_error(tl.from_numpy(x) ** exponent, x.astype(np.float64) ** exponent) <= 0.501


def test_integer_powers_and_divisions():
    a, b = tl.tensor([7, -7, 7, -7, 2**62 + 1]), tl.tensor([2, 2, -2, -2, 1])
    assert (a // b).tolist() == [3, -4, -4, 3, 2**62 + 1]
    assert a.div(b, rounding_mode="trunc").tolist() == [3, -3, -3, 3, 2**62 + 1]
    assert ((a % b).tolist(), a.fmod(b).tolist()) == ([1, 1, -1, -1, 0], [1, -1, 1, -1, 0])
    assert (a / b).dtype is (a**2.0).dtype is tl.float32
    assert (tl.tensor([1, -1, -1, 2, 3]) ** tl.tensor([-3, -3, -2, -1, 3])).tolist() == [1, -1, 1, 0, 27]
    with pytest.raises(RuntimeError, match="negative integer power"):
        a**-1
    for divide in (tl.floor_divide, tl.remainder, tl.fmod, lambda x, y: tl.div(x, y, rounding_mode="trunc")):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide(a, b - 1)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ],
)
def test_operators_agree_with_python(name):
    apply, values = getattr(operator, name), [1, 2, 8]
    x = tl.tensor(values)
    for two in (2, np.int32(2), np.array([2]), tl.tensor(2)):
        assert apply(x, two).tolist() == [apply(value, 2) for value in values]
        assert isinstance(apply(two, x), tl.Tensor)
        assert apply(two, x).tolist() == [apply(2, value) for value in values]
    if update := getattr(operator, f"i{name.rstrip('_')}", None):
        target = x.float() if name == "truediv" else x
        assert update(target, 2) is target
        assert target.tolist() == [apply(value, 2) for value in values]


def test_other_operators():
    x = tl.tensor([[1.0, -2.0]], dtype=tl.half)
    assert_same(np.float64(2) * x, [[2, -4]], np.float16)
    assert (abs(x).tolist(), (-x).tolist(), (~(x > 0)).tolist()) == ([[1, 2]], [[-1, 2]], [[False, True]])
    assert (x @ x.T).item() == 5
    assert -2 in x and 3 not in x
    assert operator.eq(x, None) is False and x != "x"
    assert {x: 1}[x] == 1
    with pytest.raises(TypeError):
        x + "x"


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.float32, tl.float64])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_propagates_at_every_position(dtype, nan):
    diagonal = np.eye(35, dtype=bool)
    x, zeros = tl.tensor(np.where(diagonal, nan, 1), dtype=dtype), tl.zeros(35, 35, dtype=dtype)
    results = [x.maximum(zeros), zeros.maximum(x), x.minimum(zeros), zeros.minimum(x), x.relu()]
    results += [x.clamp(0, 2), x.clamp_min(0), x.clamp_max(0), zeros.clamp(x, 2), zeros.clamp(-1, x)]
    for result in results:
        assert_same(result.isnan(), diagonal, bool)
    assert x.fmax(zeros).isfinite().numpy().all() and zeros.fmin(x).isfinite().numpy().all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_overlapping_operands_are_read_before_they_are_written(dtype):
    array = np.arange(100).astype(dtype)
    x = tl.tensor(array)
    x[1:] += x[:-1]
    assert_same(x[1:], array[1:] + array[:-1], dtype)
    square = tl.tensor(array.reshape(10, 10))
    assert_same(square.add_(square.T), array.reshape(10, 10) + array.reshape(10, 10).T, dtype)
    x = tl.tensor(array) + 1
    assert_same(x.sub_(x[0]), array, dtype)


WRITES = [
    lambda x: x.add_(1), lambda x: x.mul_(x), lambda x: x.abs_(), lambda x: x.clamp_(0, 0),
    lambda x: x.copy_(x + 1), lambda x: x.masked_fill_(x > 0, 0), lambda x: x.random_(5),
    lambda x: x.zero_(), lambda x: tl.neg(x.clone(), out=x),
]  # fmt: skip


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_read_only_and_expanded_tensors_are_never_written(write, dtype):
    array = np.ones(4, dtype)
    with pytest.raises(RuntimeError, match="share memory"):
        write(tl.from_numpy(array).expand(2, 4))
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        write(tl.from_numpy(array))
    assert (array == 1).all()


def test_out_may_be_wider_or_strided():
    x, out = tl.tensor([1.0, 2.0]).half(), tl.zeros(4, dtype=tl.float64)
    tl.add(x, x, out=out[::2])
    assert out.tolist() == [2, 0, 4, 0]


def test_chosen_numbers_round_once():
    tricky, x = 1 + 2**-11 + 2**-30, tl.zeros(1, dtype=tl.half)
    for result in (tl.where(x > 0, x, tricky), x.masked_fill(x == 0, tricky), x.clamp(min=tricky)):
        assert result.item() == 1 + 2**-10


def test_masked_fill_is_contiguous():
    x = tl.ones(2, 3).T
    assert x.masked_fill(x > 0, 2).view(-1).tolist() == [2] * 6


def test_selection_among_integers():
    x = tl.tensor([[0, 2**60 + 1], [5, 0]])
    assert x.where(x > 0, -1).tolist() == [[-1, 2**60 + 1], [5, -1]]
    assert [index.tolist() for index in tl.where(x)] == [[0, 1], [1, 0]]
    assert tl.tensor([3, 200], dtype=tl.uint8).clamp(-5, 1000).tolist() == [3, 200]
    assert_same(x.clamp(max=2.5), [[0, 2.5], [2.5, 0]], np.float32)


def test_common_divisors_and_multiples():
    x = tl.tensor([12, -9, 0])
    assert (x.gcd(tl.tensor(6)).tolist(), x.lcm(tl.tensor(6)).tolist()) == ([6, 3, 6], [12, 18, 0])


def test_closeness():
    x = tl.tensor([1, np.inf, np.nan])
    assert x.isclose(x + 1e-6).tolist() == [True, True, False]
    assert x.allclose(x, equal_nan=True) and not x.allclose(x + 1e-3, equal_nan=True)
    assert x[:2].equal(x[:2]) and not x.equal(x) and not tl.ones(2).equal(tl.ones(1))


@pytest.mark.parametrize(
    "error, message, call",
    [
        (RuntimeError, r"add: shapes \[2\] and \[3\]", lambda x: x + tl.ones(3)),
        (RuntimeError, r"mul: shapes \[2\] and \[3\]", lambda x: x.long() * tl.ones(3).long()),
        (RuntimeError, "does not fit", lambda x: x.add_(tl.ones(2, 2))),
        (RuntimeError, "cannot be stored", lambda x: x.long().add_(x)),
        (RuntimeError, "integer multiplier", lambda x: x.long().add(1, alpha=0.5)),
        (RuntimeError, "bitwise_and.*float32", lambda x: x & x),
        (RuntimeError, "sub.*bool", lambda x: 1 - x.bool()),
        (RuntimeError, "rounding_mode", lambda x: x.div(2, rounding_mode="up")),
        (RuntimeError, "condition", lambda x: tl.where(x, x, x)),
        (RuntimeError, "mask", lambda x: x.masked_fill(x, 0)),
        (RuntimeError, "overflow", lambda x: x.half().masked_fill(x > 0, -1e9)),
        (RuntimeError, "at least one", lambda x: x.clamp()),
        (RuntimeError, "dtypes", lambda x: x.isclose(x.half())),
        (TypeError, "mul.*list", lambda x: tl.mul(x, [1, 2])),
        (TypeError, "out must be a Tensor", lambda x: tl.add(x, x, out=np.ones(2))),
    ],
)
def test_errors_name_their_cause(error, message, call):
    with pytest.raises(error, match=message):
        call(tl.ones(2))
