import cProfile
import math
import sys
import threading

import pytest

import tensorlib as tl

F = tl.nn.functional


def big(value=300.0):
    return tl.full((4, 4), value, dtype=tl.float16)


def rms_norm(x):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * tl.rsqrt(variance + 1e-6)


def test_it_points_at_the_pow_in_an_rms_norm():
    x = big()
    assert not rms_norm(x).any()  # wrong, finite and silent
    with pytest.raises(FloatingPointError) as caught, tl.detect_overflow():
        rms_norm(x)
    message = str(caught.value)
    assert message.startswith("pow overflowed float16: it reaches 90000")
    assert f"test_overflow.py:{rms_norm.__code__.co_firstlineno + 1}: variance = x.pow(2)" in message


def assign(x):
    x[0] = tl.full((4,), 9e4)


def imul(x):
    x *= x


@pytest.mark.parametrize(
    ("call", "name", "magnitude"),
    [
        (lambda x: x * x, "mul", "90000"),
        (lambda x: 300 * x, "mul", "90000"),
        (imul, "mul", "90000"),
        (lambda x: x.mul_(x), "mul", "90000"),
        (lambda x: tl.mul(x, x, out=x), "mul", "90000"),
        (lambda x: x**2, "pow", "90000"),
        (lambda x: x.square(), "square", "90000"),
        (lambda x: x @ x, "matmul", "360000"),
        (lambda x: F.linear(x, tl.pack_linear_weight(x)), "linear", "360000"),
        (lambda x: (x * 100).sum(axis=0), "sum", "120000"),
        (lambda x: (x / 25).exp(), "exp", "162755"),
        (lambda x: (x.float() * 300).half(), "to", "90000"),
        (lambda x: (x.float() * 300).to(tl.float16), "to", "90000"),
        (lambda x: x.copy_(x.float() * 300), "copy_", "90000"),
        (lambda x: tl.tensor([9e4], dtype=tl.float16), "tensor", "90000"),
        (assign, "__setitem__", "90000"),
        (lambda x: tl.Formula("a * a", "a")(x), "Formula", "90000"),
        (lambda x: x.float() * 1e37, "mul", "3e\\+39"),
        (lambda x: tl.cat([x[0].log() - math.inf, tl.tensor([90000])]), "cat", "90000"),
        (lambda x: tl.stack([x[0, :1]] * 40 + [tl.tensor([90000])], 1), "stack", "90000"),
        (
            lambda x: F.batch_norm(x.repeat(4, 4), x.view(16) * 0, x.view(16) / 300, x.view(16), eps=0),
            "batch_norm",
            "90000",
        ),
        (lambda x: tl.cat([x * 160, x * -160]).view(2, 16).log_softmax(0), "log_softmax", "96000"),
        (lambda x: F.lp_pool2d(x[None] * 100, 1, 2), "lp_pool2d", "120000"),
        (lambda x: tl.linspace(0, 9e4, 3, dtype=tl.float16), "linspace", "90000"),
        (lambda x: x.normal_(9e4, 0), "normal_", "90000"),
    ],
)
def test_every_way_to_call_is_covered(call, name, magnitude):
    x = big()
    with (
        pytest.raises(FloatingPointError, match=f"^{name}.* reaches {magnitude},.*test_overflow.py"),
        tl.detect_overflow(),
    ):
        call(x)


def test_a_module_is_seen_through():
    layer = tl.nn.Linear(4, 4).half()
    layer.weight.fill_(300)
    with pytest.raises(FloatingPointError, match="^linear .*layer\\(big"), tl.detect_overflow():
        layer(big())


def test_a_nan_from_finite_operands_counts():
    with (
        pytest.raises(FloatingPointError, match="log turned finite operands into inf or NaN"),
        tl.detect_overflow(),
    ):
        big(-1).log()


def test_deliberate_infinities_pass_but_hide_nothing():
    x = big()
    with tl.detect_overflow():
        masked = x.masked_fill(tl.eye(4).bool(), -math.inf)
        assert (masked + 1).softmax(-1)[0, 0].item() == 0
        tl.full((2,), math.inf).half()
        for _ in range(4):
            tl.full((64,), math.nan)
            tl.empty(64).zero_()
        with pytest.raises(RuntimeError):
            x @ tl.ones(3, 3).half()
        with pytest.raises(FloatingPointError, match="90000"):
            masked * 300


def test_a_long_concatenation_is_judged_only_where_it_has_been_written():
    parts = [tl.ones(2, 2).half()] * 40
    for dim in 0, 1:
        tl.full((160,), math.nan, dtype=tl.float16)  # the memory that the result gets
        with tl.detect_overflow(record=True) as watch:
            tl.cat(parts, dim)
        assert [(each.op, each.magnitude, each.overflowed) for each in watch.records] == [("cat", 1, 0)]


def test_copies_that_repeat_are_watched():
    x = big()
    with tl.detect_overflow(record=True) as watch:
        x.repeat(4, 5)
        x.repeat_interleave(2, 0)
    assert [(each.magnitude, each.overflowed) for each in watch.records] == [(300, 0)] * 2


def test_watching_changes_no_random_number():
    def drawn():
        return tl.randn(2, 9, dtype=tl.float16, generator=generator)

    generator = tl.Generator()
    expected, generator = [drawn().tolist(), drawn().tolist()], tl.Generator()
    with tl.detect_overflow():
        assert [drawn().tolist(), drawn().tolist()] == expected


def test_it_goes_on_watching_after_a_handled_error():
    x, caught = big(), 0
    with tl.detect_overflow():
        for _ in range(3):
            try:
                x * x
            except FloatingPointError:
                caught += 1
    assert caught == 3 and sys.getprofile() is None


def test_recording_gives_headroom_and_flushed_values():
    x, small = big(), tl.tensor([1e-4, 0.0, 1.0]).half()
    with tl.detect_overflow(record=True) as watch:
        x + x
        x * x
        product = small * small
    add, overflow, flush = watch.records
    assert (add.op, add.magnitude, add.headroom, add.overflowed) == ("add", 600, 65504 / 600, 0)
    assert (overflow.magnitude, overflow.overflowed) == (90000, 16) and overflow.headroom < 1
    assert flush.flushed == 1 and flush.filename == __file__ and product.tolist() == [0, 0, 1]
    assert len(repr(watch).splitlines()) == 4


def test_recording_changes_no_result():
    def work():
        tl.manual_seed(0)
        x = tl.randn(8).half()
        x += 1
        x.mul_(2)[0] = 5
        return (x + tl.rand_like(x)).tolist()

    with tl.detect_overflow(record=True):
        watched = work()
    assert watched == work()


def test_other_threads_are_left_alone():
    results = []
    with tl.detect_overflow():
        thread = threading.Thread(target=lambda: results.append((big() * 300).max().item()))
        thread.start()
        thread.join()
    assert results == [math.inf]


def test_blocks_nest_and_restore_a_profiler():
    x = big()
    with cProfile.Profile():
        hook = sys.getprofile()
        with tl.detect_overflow(record=True) as outer:
            with pytest.raises(FloatingPointError), tl.detect_overflow():
                x * x
            x + x
        assert sys.getprofile() is hook
    assert [each.op for each in outer.records] == ["mul", "add"]
