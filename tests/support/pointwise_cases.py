"""Inputs and comparisons that the tests of elementwise operations share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import tensorlib as tl

ALL_HALVES = np.arange(65536, dtype=np.uint16).view(np.float16)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def rounded(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def assert_same(tensor, expected, dtype):
    """The dtype, the shape and every value are those of `expected` rounded once to `dtype`."""
    np.testing.assert_array_equal(tensor.numpy(), rounded(expected, dtype), strict=True)


def ulp_error(tensor, exact):
    """The worst error among finite results. The others must be right."""
    got = tensor.numpy()
    info, nearest = np.finfo(got.dtype), rounded(exact, got.dtype)
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite])
    exponent = np.frexp(np.maximum(np.abs(exact[finite]), float(info.tiny)))[1]
    return (np.abs(got[finite] - exact[finite]) / np.ldexp(1.0, exponent - 1 - info.nmant)).max(initial=0)


@st.composite
def strided_tensors(draw, shape, dtype):
    """Small multiples of 1/4 (or integers), with the dimensions in any order and gaps between elements."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, 3])) for _ in shape]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    whole = rng.integers(-40, 40, [shape[dim] * steps[dim] for dim in order])
    base = np.asarray(whole / 4 if np.dtype(dtype).kind == "f" else whole).astype(dtype)
    view = base.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]
    return tl.from_numpy(view)
