"""Recorded runs: a function's launches, repeated in one native call."""
