import gc
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.nn_cases import quick

import tensorlib as tl
from tensorlib._recording.arena import plan_arena
from tensorlib.nn import functional as F


def noise(seed, *shape, dtype=np.float16):
    return tl.from_numpy(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.numpy().tobytes()


def counting(function):
    """The recorded function, and a list that grows whenever its Python runs."""
    calls = []
    return tl.record(lambda *x, **named: (calls.append(1), function(*x, **named))[1]), calls


def reasons(recorded):
    return {each.reason for each in recorded.obstacles}


W = noise(0, 16, 16)
FUNCTIONS = {
    "layers": lambda x: F.layer_norm(tl.gelu(F.linear(x, W, W[0])) + x, (16,)).softmax(-1),
    "views": lambda x: (x.t()[2:9] * 2).flatten()[3:],
    "in place": lambda x: (x + 1).mul_(x).relu_(),
    "constants": lambda x: x + tl.arange(16) * tl.tensor(0.5) + tl.ones(4, 1),
    "pieces": lambda x: tl.cat([x, -x, tl.zeros(4, 2, dtype=x.dtype)], 1),
    "indices": lambda x: W.index_select(0, (x.argmax(1) + 3) % 16),
    "attention": lambda x: F.scaled_dot_product_attention(x, W, W),
    "image": lambda x: F.max_pool2d(F.conv2d(x.view(1, 1, 8, 8), W.view(16, 1, 4, 4)), 2),
    "its argument": lambda x: x[1:],
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_repeats_give_the_same_bits_without_python(function):
    recorded, calls = counting(function)
    inputs = [noise(seed, 4, 16) for seed in range(6)]
    results = [recorded(x) for x in inputs]
    assert [bits(each) for each in results] == [bits(function(x)) for x in inputs]
    assert (len(calls), recorded.obstacles) == (2, [])


def test_results_keep_their_structure_and_belong_to_the_caller():
    Pair = namedtuple("Pair", "first second")
    recorded = tl.record(lambda x: {"pair": Pair(x * 2, [tl.ones(2), None]), "size": len(x)})
    for value in range(5):
        result = recorded(tl.full((3,), float(value)))
        assert result["pair"].first.tolist() == [2 * value] * 3 and result["size"] == 3
        assert result["pair"].second[0].tolist() == [1, 1]
        result["pair"].second[0].zero_()
    assert recorded.recordings == 1


def test_layouts_numbers_and_keywords_each_get_their_own():
    recorded = tl.record(lambda x, by=1: x * by)
    x = noise(0, 3, 3)
    for _ in range(4):
        for each in (x, x.t(), x[:2], x.float(), x.long()):
            for by in (2, 2.0, 0.0, -0.0):
                assert bits(recorded(each, by)) == bits(recorded(each, by=by)) == bits(each * by)


def test_the_number_of_recordings_is_bounded():
    recorded = tl.record(tl.neg)
    for size in range(1, 60):
        for _ in range(20):
            assert recorded(tl.ones(size)).sum().item() == -size
    assert recorded.recordings == 16


def test_a_weight_changed_in_place_is_seen_and_a_dropped_one_is_kept():
    weights = [tl.ones(1 << 16)]
    recorded = tl.record(lambda x: (x * weights[0])[:1] + 0)
    assert [recorded(tl.ones(1)).item() for _ in range(3)] == [1, 1, 1]
    weights[0].fill_(3)
    weights.clear()
    gc.collect()
    others = [tl.zeros(1 << 16) for _ in range(4)]
    assert recorded(tl.ones(1)).item() == 3 and others


def test_a_path_that_depends_on_data_is_checked_each_time():
    recorded = tl.record(lambda x: x[: int(x[0])] * 2 if x.sum() > 0 else -x)
    for first in (2, 2, 2, -9, 2, 3, 1, 4, 5, 6, -9, 2, 7):
        x = tl.tensor([first, 1, 1, 1.0])
        assert recorded(x).tolist() == recorded.__wrapped__(x).tolist()


def test_arguments_that_shared_memory_need_not_again():
    recorded, x = tl.record(tl.sub), tl.ones(3)
    assert [recorded(x, x).sum().item() for _ in range(3)] == [0, 0, 0]
    assert recorded(x, x * 3).tolist() == [-2] * 3


def test_errors_of_kernels_are_still_raised():
    recorded = tl.record(lambda rows, by: W.index_select(0, rows // by))
    for _ in range(3):
        recorded(tl.tensor([3]), tl.tensor([1]))
    with pytest.raises(IndexError):
        recorded(tl.tensor([16]), tl.tensor([1]))
    with pytest.raises((ZeroDivisionError, RuntimeError), match="(?i)zero"):
        recorded(tl.tensor([3]), tl.tensor([0]))
    assert bits(recorded(tl.tensor([5]), tl.tensor([1]))) == bits(W[5:6])


def test_what_cannot_be_recorded_just_runs_and_says_why():
    total, stored = tl.zeros(2), []
    cases = {
        "it draws random numbers": lambda x: x + tl.rand(2),
        "it computes outside the native kernels": lambda x: tl.from_numpy(x.numpy() + 1),
        "it writes to a tensor that it did not compute": lambda x: total.add_(x) + 0,
        "it stores a tensor that it computed": lambda x: (stored.append(x * 2), -x)[1],
    }
    for reason, function in cases.items():
        recorded = tl.record(function)
        for _ in range(5):
            recorded(tl.ones(2))
        assert (reasons(recorded), recorded.recordings) == ({reason}, 0)
    assert (total.tolist(), len(stored)) == ([5, 5], 5)
    joined = tl.record(tl.cat)
    assert joined([total, total]).tolist() == [5] * 4 and "list" in joined.obstacles[0].reason


def test_overflow_is_detected_in_a_recorded_function():
    recorded = tl.record(lambda x: x * x)
    for _ in range(3):
        recorded(tl.ones(2).half())
    large = tl.full((2,), 300.0).half()
    with pytest.raises(FloatingPointError), tl.detect_overflow():
        recorded(large)


def test_threads_share_a_recording():
    function = FUNCTIONS["layers"]
    recorded, inputs = tl.record(function), [noise(seed, 300, 16) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(map(bits, pool.map(recorded, inputs))) == [bits(function(x)) for x in inputs]


def test_a_recorded_module_pickles():
    recorded, x = tl.record(tl.nn.Linear(3, 2)), tl.ones(3)
    results = [recorded(x).tolist() for _ in range(3)]
    assert pickle.loads(pickle.dumps(recorded))(x).tolist() == results[-1]


@quick
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 5)), max_size=20))
def test_buffers_whose_lives_meet_never_overlap(drawn):
    buffers = [(size, first, first + life) for size, first, life in drawn]
    offsets, total = plan_arena(buffers)
    for step in range(15):
        end = 0
        for start, (size, first, last) in sorted(zip(offsets, buffers, strict=True)):
            if first <= step <= last:
                assert start >= end and start % 64 == 0
                end = start + size
        assert end <= total


def test_unshared_copies_only_what_it_must():
    whole, array = tl.ones(4, 4), np.ones(9, np.float32)
    given = [whole, whole, whole[1], whole.t(), tl.from_numpy(array[:4])]
    results = list(tl.unshared(given))
    assert results[0] is whole and len({each.data_ptr() for each in results}) == 5
    assert not {each.data_ptr() for each in results[1:]} & {each.data_ptr() for each in given}
    assert all(a.is_contiguous() and tl.equal(a, b) for a, b in zip(results, given, strict=True))
