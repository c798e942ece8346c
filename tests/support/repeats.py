"""Runs a model often enough to have it recorded."""

import numpy as np

# A plain run, one that finds the steps that cannot be recorded, two to record the rest, and a repeat.
RUNS = 5


def bits_of(result):
    if isinstance(result, np.ndarray):
        return result.dtype, result.shape, result.tolist() if result.dtype == object else result.tobytes()
    return [bits_of(each) for each in result] if isinstance(result, (list, tuple)) else repr(result)


def same_when_recorded(run):
    """The last run's outputs, having checked that every run gave the same bits."""
    first = bits_of(run())
    for number in range(1, RUNS):
        outputs = run()
        assert bits_of(outputs) == first, f"run {number} differs from the first"
    return outputs
