"""A session repeats a run in another way once its shapes have been seen. The results must not show it."""

import hashlib

import numpy as np
from support.repeats import bits_of

from onnx_frontend import InputError, ModelError

_REPEATS = 3


def _bits(result):
    if isinstance(result, list):
        return list(map(_bits, result))
    if not isinstance(result, np.ndarray) or result.dtype == object:
        return repr(bits_of(result))
    return result.dtype.name, result.shape, hashlib.blake2b(result.tobytes()).hexdigest()


def _outcome(session, feeds):
    try:
        return _bits(session.run(None, feeds))
    except (InputError, ModelError) as error:
        if "memory" in str(error):  # that depends on what else the process holds
            raise MemoryError from error
        return f"{type(error).__name__}: {error}"


def _other_values(feed):
    """Indices stay in range, while conditions, counts and the signs of numbers change."""
    if isinstance(feed, list):
        return list(map(_other_values, feed))
    if not isinstance(feed, np.ndarray) or feed.dtype.kind in "OSU":
        return feed
    if feed.dtype.kind in "iu":
        changed = np.roll(feed, 1) if feed.size > 1 else feed - (feed > 0)
    else:
        changed = ~feed if feed.dtype == bool else np.roll(feed, 1) * -0.75
    return np.asarray(changed, feed.dtype)


def check_later_runs(session, feeds, results, new_session, before_run=lambda: None):
    """`results` are those of the session's first run. `new_session()` loads its model again."""
    first, others = _bits(results), {name: _other_values(each) for name, each in feeds.items()}

    def outcome(session, feeds):
        before_run()
        return _outcome(session, feeds)

    for number in range(2, 2 + _REPEATS):
        assert outcome(session, feeds) == first, f"run {number} differs from the first"
    later, fresh = outcome(session, others), outcome(new_session(), others)
    assert later == fresh, f"on other values, a later run gives {later} and a first one {fresh}"
    assert _bits(results) == first, "a later run has changed the results of the first"
    assert outcome(session, feeds) == first, "a run on other values has changed the next one"
