"""What PyTorch code says beside its arithmetic: defaults, older constructors, and marks for other tools."""

import pickle
import subprocess
import sys

import pytest

import tensorlib as tl
from tensorlib import nn

X = tl.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.float64])
def test_the_default_dtype_is_followed_and_restored(dtype):
    def dtypes_made():
        counts = tl.arange(3)
        made = [
            tl.tensor(0.1),
            tl.full((), 0.1),
            tl.ones(1),
            tl.randn(1),
            tl.arange(1.0),
            tl.linspace(0, 1, 2),
        ]
        made += [
            counts / 3,
            counts * 0.5,
            counts.exp(),
            tl.Tensor([1]),
            tl.hann_window(4),
            nn.Linear(1, 1).bias,
        ]
        return {each.dtype for each in made}

    assert dtypes_made() == {tl.float32}
    tl.set_default_dtype(dtype)
    try:
        assert dtypes_made() == {dtype} and (X * 0.5).dtype is tl.float32
    finally:
        tl.set_default_dtype(tl.float32)
    assert dtypes_made() == {tl.float32}
    with pytest.raises(TypeError, match="floating-point"):
        tl.set_default_dtype(tl.int64)


def test_default_devices_nest():
    with tl.device("meta"):
        with tl.device("cpu"):
            assert tl.zeros(1).is_cpu
        made = tl.zeros(1), tl.randn(1), tl.arange(3), tl.tensor([1]), tl.eye(2)
        assert all(each.is_meta for each in made) and X.new_ones(1).is_cpu and tl.ones_like(X).is_cpu
    assert tl.get_default_device() == pickle.loads(pickle.dumps(X.device)) != X.to("meta").device


def test_older_constructors():
    assert tl.LongTensor([[1, 2**40]]).tolist() == [[1, 2**40]] and tl.Tensor([1, 2]).dtype is tl.float32
    assert tl.FloatTensor(2, 3).shape == tl.Tensor(X.shape[:0]).new(2, 3).shape == (2, 3)
    assert tl.Tensor().shape == (0,) and tl.HalfTensor(X.shape).shape == (3, 4)
    assert isinstance(X, tl.FloatTensor) and not isinstance(X, tl.LongTensor)
    assert X.type(X.half().type()).dtype is tl.float16 and X.type(tl.BoolTensor).dtype is tl.bool


def test_other_spellings_of_arguments():
    assert [X.to(int).dtype, tl.ones(1, dtype=float, pin_memory=False).dtype] == [tl.int64, tl.float64]
    assert X.shape[:2].numel() == 12 and X[1:, 2].storage_offset() == 6
    assert X.expand(size=(2, 3, 4)).split(split_size=1)[0].view(size=(12,)).tolist() == list(range(12))
    with pytest.warns(UserWarning, match="Implicit dimension"):
        assert tl.equal(nn.Softmax()(X), X.softmax(1))
    with pytest.raises(TypeError, match="dtpye"):
        tl.ones(1, dtpye=tl.float16)


@pytest.mark.parametrize(
    "mark",
    [
        tl.jit.script, tl.jit.ignore, tl.jit.ignore(drop=True), tl.jit.unused, tl.fx.wrap, tl.compile,
        tl.compile(mode="default"), tl.compiler.disable(recursive=False), tl.enable_grad(),
        tl.autocast("cpu", dtype=tl.float16), tl.cuda.amp.autocast(enabled=False),
    ],
)  # fmt: skip
def test_a_mark_keeps_the_function(mark):
    assert tl.equal(mark(nn.functional.linear)(X, X), X @ X.T)


def test_the_forward_half_of_training_tools_runs():
    class Doubled(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 2 * x

    assert tl.equal(tl.utils.checkpoint.checkpoint(Doubled.apply, X, use_reentrant=False), X + X)
    with pytest.raises(RuntimeError, match="gradients"):
        tl.autograd.grad(X, X)
    with pytest.raises(AssertionError, match="four rows"):
        tl._assert(len(X) == 4, "four rows")


@pytest.mark.parametrize("imports", ["einops, tensorlib", "tensorlib, einops"])
def test_einops_in_either_order_of_imports(imports):
    pytest.importorskip("einops")
    code = f"""import gc, {imports}
gc.collect()
x = einops.repeat(tensorlib.arange(4.0).half(), "(a b) -> b c a", a=2, c=3)
packed, _ = einops.pack([x, x], "b * a")
print(einops.reduce(packed, "b c a -> a b", "sum").tolist(), einops.reduce(x, "b c a -> a", "max").tolist())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[[0.0, 6.0], [12.0, 18.0]] [1.0, 3.0]"
