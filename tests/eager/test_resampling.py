"""Interpolation, padding, patches, grids and embeddings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.nn_cases import all_floats, assert_rounded_once, normal, operands, quick, sizes, windows

import tensorlib as tl
from tensorlib.nn import functional as F


@quick
@given(st.data(), st.integers(1, 3), st.booleans(), all_floats)
def test_linear_interpolation(data, rank, corners, dtype):
    old, new = data.draw(sizes(rank, 1, 6)), data.draw(sizes(rank, 1, 9))
    x, want = data.draw(operands((2, 3, *old), dtype))
    for dim, (a, b) in enumerate(zip(old, new, strict=True), 2):
        points = np.linspace(0, a - 1, b) if corners else (np.arange(b) + 0.5) * a / b - 0.5
        matrix = np.array([np.interp(points, np.arange(a), unit) for unit in np.eye(a)])
        want = np.moveaxis(np.moveaxis(want, dim, -1) @ matrix, -1, dim)
    mode = ("linear", "bilinear", "trilinear")[rank - 1]
    assert_rounded_once(F.interpolate(x, new, mode=mode, align_corners=corners), want, dtype)


def test_nearest_cubic_and_antialias():
    row = tl.arange(5.0).view(1, 1, 5)
    assert F.interpolate(row, 3).tolist() == [[[0, 1, 3]]]
    assert F.interpolate(row, 3, mode="nearest-exact").tolist() == [[[0, 2, 4]]]
    impulse = tl.tensor([0.0, 0, 1, 0, 0]).view(1, 1, 1, 5)
    cubic = F.interpolate(impulse, (1, 9), mode="bicubic", align_corners=True)
    assert cubic.flatten().tolist() == [0, -3 / 32, 0, 19 / 32, 1, 19 / 32, 0, -3 / 32, 0]
    smooth = F.interpolate(impulse[..., :4], (1, 2), mode="bilinear", antialias=True)
    assert_rounded_once(smooth, np.array([[[[1 / 7, 3 / 7]]]]), "float32")
    assert (
        F.interpolate(impulse, scale_factor=1.1, mode="bicubic", antialias=True).tolist() == impulse.tolist()
    )


def test_channels_last_is_kept():
    x = tl.ones(2, 3, 4, 5, dtype=tl.float16).to(memory_format=tl.channels_last)
    results = [F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
    results += [F.pad(x, [1, 2, 1, 0], mode) for mode in ("constant", "reflect")]
    assert all(each.is_contiguous(memory_format=tl.channels_last) for each in results)


@quick
@given(st.data(), sizes(4, -1, 3), st.sampled_from(["constant", "reflect", "replicate"]), all_floats)
def test_pad(data, amounts, mode, dtype):
    x, values = data.draw(operands((2, 2, 4, 5), dtype))
    pairs = [(0, 0), (0, 0), amounts[2:], amounts[:2]]
    want = np.pad(values, np.maximum(pairs, 0), mode.replace("replicate", "edge"))
    want = want[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
    assert_rounded_once(F.pad(x, amounts, mode), want, dtype, noise=0)


def test_pad_values_and_wrapping():
    x = tl.tensor([[1, 2, 3]])
    assert F.pad(x, [2, 1], "circular").tolist() == [[2, 3, 1, 2, 3, 1]]
    assert F.pad(x, [1, -1], value=2**60 + 1).tolist() == [[2**60 + 1, 1, 2]]
    assert F.pad(x, [-4, 3], value=9).tolist() == [[9, 9]]


def test_pixel_shuffle():
    x = tl.arange(8).view(4, 1, 2)
    assert F.pixel_shuffle(x, 2).tolist() == [[[0, 2, 1, 3], [4, 6, 5, 7]]]
    assert F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2).tolist() == x.tolist()


def test_fold_is_the_adjoint_of_unfold():
    image, geometry = normal((2, 3, 6, 7), "float64"), ((2, 3), (2, 1), (1, 2), (1, 2))
    columns = F.unfold(tl.from_numpy(image), *geometry).numpy()
    want = np.moveaxis(windows(image, (2, 3), (1, 2), [(1, 1), (2, 2)], (2, 1), 0), -1, 2)
    np.testing.assert_array_equal(columns, want.reshape(2, 18, -1))
    other = normal(columns.shape, "float64", 1)
    folded = F.fold(tl.from_numpy(other), (6, 7), *geometry).numpy()
    assert (folded * image).sum() == pytest.approx((columns * other).sum())


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_grid_that_mirrors(mode, corners):
    image = normal((1, 2, 4, 5), "float32")
    grid = F.affine_grid(tl.tensor([[[-1.0, 0, 0], [0, 1, 0]]]), image.shape, corners)
    got = F.grid_sample(tl.from_numpy(image), grid, mode, align_corners=corners)
    assert_rounded_once(got, image[..., ::-1].astype(float), "float32")


@pytest.mark.parametrize(("padding", "want"), [("zeros", 2), ("border", 4), ("reflection", 3)])
def test_sampling_outside_the_image(padding, want):
    image, grid = tl.tensor([[[[1.0, 2, 4]]]]), tl.tensor([[[[1.5, 0]]]])
    assert F.grid_sample(image, grid, padding_mode=padding, align_corners=True).item() == want


def test_embedding_and_one_hot():
    table, indices = tl.tensor([[3.0, 4], [0, 1]], dtype=tl.float16), tl.tensor([[1, 0]])
    assert F.embedding(indices, table).tolist() == [[[0, 1], [3, 4]]]
    assert F.embedding(indices, table, max_norm=2.5).tolist() == [[[0, 1], [1.5, 2]]]
    assert table.tolist() == [[3, 4], [0, 1]]
    assert F.one_hot(indices, 3).tolist() == [[[0, 1, 0], [1, 0, 0]]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.interpolate(x), ValueError, "either size or scale_factor"),
        (lambda x: F.interpolate(x, 4, mode="bilinear"), NotImplementedError, "does not apply"),
        (lambda x: F.interpolate(x, scale_factor=0.1), RuntimeError, "positive"),
        (lambda x: F.pad(x, [3, 0], "reflect"), RuntimeError, "too small"),
        (lambda x: F.pad(x, [-2, -2]), RuntimeError, "crops more"),
        (lambda x: F.pad(x.byte(), [1, 1], value=256), RuntimeError, "256 cannot be converted"),
        (lambda x: F.embedding(tl.tensor([-1]), x[0]), IndexError, "index -1"),
        (lambda x: F.one_hot(x.long(), 1), RuntimeError, "below 1"),
        (lambda x: F.pixel_shuffle(x, 2), RuntimeError, "blocks of 2"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(tl.ones(1, 2, 3))
