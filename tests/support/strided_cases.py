"""Tensors in awkward layouts, and comparison with a float64 answer."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import tensorlib as tl

quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)

FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
NUMBERS = FLOATS | st.sampled_from([np.int8, np.int64])
SEEDS = st.integers(0, 2**16)


def shapes(min_rank=0, max_rank=4, min_size=0):
    sizes = st.sampled_from([3, 2, 1, 5, 9, min_size])
    return st.lists(sizes, min_size=min_rank, max_size=max_rank).map(tuple)


def strided(seed, shape, dtype, scale=3):
    """Random values, with the dimensions in a random order in memory and sometimes gaps between them."""
    rng = np.random.default_rng(seed)
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2], len(shape))
    base = np.array(rng.normal(0, scale, [shape[dim] * steps[dim] for dim in order])).astype(dtype)
    return base.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


@st.composite
def arrays(draw, dtypes=NUMBERS, **limits):
    return strided(draw(SEEDS), draw(shapes(**limits)), draw(dtypes))


def some_dims(array):
    return st.lists(st.integers(0, array.ndim - 1), min_size=1, unique=True).map(tuple)


def one_dim(array):
    return st.integers(-array.ndim, array.ndim - 1)


def of(values, dtype=None):
    return tl.from_numpy(np.array(values, dtype))


def assert_same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


def assert_rounded_once(tensor, exact, dtype, terms=1.0):
    """Within one rounding to `dtype`, plus float32's error on terms whose magnitudes sum to `terms`."""
    got, exact = tensor.numpy(), np.asarray(exact)
    assert (got.dtype, got.shape) == (dtype, exact.shape)
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, exact)
        return
    working = np.finfo(np.result_type(dtype, np.float32)).eps
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        allowed = np.abs(np.spacing(rounded).astype(float)) / 2 + 4 * working * (terms + np.abs(exact))
        fine = (np.abs(got - exact) <= allowed) | (got == rounded) | (np.isnan(got) & np.isnan(exact))
    assert fine.all(), f"{got[~fine][:4]} for {exact[~fine][:4]}"


def with_thread_counts(compute):
    """The result, after checking that it is the same bit for bit on 1, 2, 3 and 5 threads."""
    before, results = tl.get_num_threads(), []
    try:
        for count in (1, 2, 3, 5):
            tl.set_num_threads(count)
            results.append(compute())
    finally:
        tl.set_num_threads(before)
    assert len({each.numpy().tobytes() for each in results}) == 1
    return results[0]
