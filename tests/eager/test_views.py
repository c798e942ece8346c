"""Views, splitting, joining and rearranging, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strided_cases import arrays, assert_same, of, one_dim, quick, some_dims

import tensorlib as tl


@quick
@given(arrays(min_rank=2), st.data())
def test_views_share_memory(a, data):
    x, dim, offset = tl.from_numpy(a), data.draw(one_dim(a)), data.draw(st.integers(-4, 4))
    for view, expected in [
        (x.T, a.T),
        (x.mT, a.mT),
        (x.squeeze(), a.squeeze()),
        (x.unsqueeze(0).squeeze((0,)), a),
        (x.movedim(dim, 0), np.moveaxis(a, dim, 0)),
        (x.diagonal(offset, 0, -1), a.diagonal(offset, 0, -1)),
        (x.broadcast_to((2, *a.shape)), np.broadcast_to(a, (2, *a.shape))),
        (x.as_strided(x.shape, x.stride()), a),
        *zip(x.unbind(dim), np.moveaxis(a, dim, 0), strict=True),
        *zip(x.tensor_split(4, dim), np.array_split(a, 4, dim), strict=True),
        *zip(x.tensor_split([1, -1, 7], dim), np.array_split(a, [1, -1, 7], dim), strict=True),
    ]:
        assert_same(view, expected)
        assert not expected.size or np.shares_memory(view.numpy(), a)


@quick
@given(arrays(min_rank=1), st.data())
def test_copies_match_numpy(a, data):
    x, dim, dims = tl.from_numpy(a), data.draw(one_dim(a)), data.draw(some_dims(a))
    counts = np.arange(a.shape[dim]) % 3
    assert_same(x.flatten(), a.flatten())
    assert_same(x.flatten().unflatten(0, a.shape), a)
    assert_same(tl.cat(x.split(2, dim), dim), a)
    assert_same(tl.cat(x.chunk(3, dim), dim), a)
    assert_same(x.flip(dims), np.flip(a, dims))
    assert_same(x.roll(-4, dim), np.roll(a, -4, dim))
    assert_same(x.roll(7), np.roll(a, 7))
    assert_same(x.tile((2, 3)), np.tile(a, (2, 3)))
    assert_same(x.repeat_interleave(2, dim), a.repeat(2, dim))
    assert_same(x.repeat_interleave(of(counts), dim), a.repeat(counts, dim))
    assert_same(tl.stack([x, x], dim), np.stack([a, a], dim))
    for name in ("hstack", "vstack", "dstack", "column_stack"):
        assert_same(getattr(tl, name)([x, x]), getattr(np, name)([a, a]))


@quick
@given(arrays(min_rank=2, max_rank=2), st.integers(-4, 4))
def test_matrix_rearrangements(a, k):
    x = tl.from_numpy(a)
    for name in ("tril", "triu", "diag", "diagflat", "rot90"):
        assert_same(getattr(tl, name)(x, k), getattr(np, name)(a, k))


def test_windows_grids_and_bytes():
    a = np.arange(14, dtype=np.float16).reshape(2, 7)
    assert_same(of(a).unfold(1, 3, 2), np.lib.stride_tricks.sliding_window_view(a, 3, 1)[:, ::2])
    assert_same(of(a)[:, :6].contiguous().view(tl.int32), a[:, :6].copy().view(np.int32))
    assert_same(of(a).view(tl.uint8), a.view(np.uint8))
    assert_same(of(a)[1].as_strided((2,), (3,), 1), a[0, 1:5:3])
    grids = tl.meshgrid(of(a[0]), of(a[1, :3]), indexing="xy")
    for grid, expected in zip(grids, np.meshgrid(a[0], a[1, :3]), strict=True):
        assert_same(grid, expected)


@pytest.mark.parametrize(
    "error, call",
    [
        (RuntimeError, lambda x: x.t().view(6)),
        (RuntimeError, lambda x: x.view(tl.int32)),
        (RuntimeError, lambda x: x.flatten()[1:5].view(tl.int32)),
        (RuntimeError, lambda x: x.flatten(1, 0)),
        (RuntimeError, lambda x: x.unflatten(1, (2, 2))),
        (RuntimeError, lambda x: x.as_strided((7,), (1,))),
        (RuntimeError, lambda x: x.as_strided((2,), (1,), 5)),
        (RuntimeError, lambda x: x.as_strided((2,), (-1,), 1)),
        (RuntimeError, lambda x: x.unfold(1, 4, 1)),
        (RuntimeError, lambda x: x.split([1, 1], 1)),
        (RuntimeError, lambda x: x.split(0)),
        (RuntimeError, lambda x: x.repeat(2)),
        (RuntimeError, lambda x: x.repeat_interleave(-1)),
        (RuntimeError, lambda x: tl.stack([x, x[:1]])),
        (IndexError, lambda x: x.select(1, 3)),
        (IndexError, lambda x: x.squeeze(2)),
        (IndexError, lambda x: x[0, 0].unbind()),
        (TypeError, lambda x: tl.squeeze(x.numpy())),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error):
        call(of(np.zeros((2, 3)), np.float16))
