"""Random valid graphs give onnx.reference's answer, with optimisation and without.

The reference runs in float64. A result may differ from it by as much as rounding every node to its own type
could cause, which is measured by doing so at random. Where no node has to round, it may not differ at all.
Infinities and NaNs must be where the reference has them. So fused and unfused runs agree as closely.
Each session's later runs repeat its first bit for bit. For a long run:

    python tests/fuzz/test_random_graphs.py --count 20000 --seed 0
"""

import argparse
import functools
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.graph_drafts import FLOAT, ROUNDOFF  # noqa: E402
from support.graph_motifs import random_graph  # noqa: E402
from support.graphs import load  # noqa: E402
from support.repeated_runs import check_later_runs  # noqa: E402

_ROUNDED_RUNS, _MARGIN = 64, 4


def _is_within(got, want, allowed):
    return (np.abs(got - want) <= allowed) | (got == want) | (np.isnan(got) & np.isnan(want))


def _mismatch(draft, index, got):
    var = draft.outputs[index]
    want = var.exact
    if (got.dtype, got.shape) != (var.dtype, var.shape):
        return f"is {got.dtype}{got.shape}, not {var.dtype}{var.shape}"
    if var.dtype not in ROUNDOFF:
        is_settled = (
            np.array_equal(draft.rounded_outputs(seed)[index], want) for seed in range(_ROUNDED_RUNS)
        )
        return "differs" if not np.array_equal(got, want) and all(is_settled) else None
    if var.was_rounded and not np.array_equal(got, got.astype(np.float16), equal_nan=True):
        return "has lost the rounding of a Cast"
    if (is_off := var.is_exact & (got != want)).any():
        return f"is {got[is_off][:4].tolist()}, not exactly {want[is_off][:4]}"
    finite = np.abs(np.where(np.isfinite(want), want, 0))
    typical = np.median(finite) if finite.size else 0
    allowed = ROUNDOFF[var.dtype] * finite + ROUNDOFF[FLOAT] * (typical + 1 / 8)
    spread = np.zeros(want.shape)
    for seed in range(_ROUNDED_RUNS):
        # Where rounding alone can bring or remove an infinity or a NaN, any answer is right.
        is_right = _is_within(got, want, allowed + _MARGIN * spread) | ~np.isfinite(spread)
        if is_right.all():
            return None
        rounded = draft.rounded_outputs(seed)[index]
        spread = np.maximum(spread, np.where(_is_within(rounded, want, 0), 0, np.abs(rounded - want)))
    return f"is {got[~is_right][:4]}, not {want[~is_right][:4]}"


def check(source):
    """Raises AssertionError unless the graph that this random.Random gives is computed rightly."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, on infinities and empty means
        draft = random_graph(source)
        model = draft.model()
        kinds = sorted({node.op_type for node in model.graph.node})
        fp32_ops = [draft.pick(*kinds)] if kinds and draft.chance(6) else []
        for optimize in (False, True):
            new_session = functools.partial(load, model, optimize, fp32_ops=fp32_ops)
            session = new_session()
            results = session.run(None, draft.feeds)
            for index, got in enumerate(results):
                problem = _mismatch(draft, index, got)
                assert not problem, (
                    f"with {optimize=} and {fp32_ops=}, {draft.outputs[index].name} {problem}\n"
                    f"{onnx.printer.to_text(model)}\n{session.source()}"
                )
            check_later_runs(session, draft.feeds, results, new_session)


@settings(
    max_examples=120, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.randoms(use_true_random=False))
def test_random_graphs_match_the_reference(source):
    check(source)


def main():
    parser = argparse.ArgumentParser(description="Compare random graphs with onnx.reference.")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; each later one adds 1")
    arguments, failures = parser.parse_args(), 0
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        try:
            check(random.Random(seed))
        except Exception as error:
            if arguments.count == 1:
                raise
            failures += 1
            summary = f"{type(error).__name__}: {error}".splitlines()[0][:240]
            print(f"--count 1 --seed {seed}: {summary}", flush=True)
    print(f"{arguments.count} graphs from seed {arguments.seed}: {failures} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
