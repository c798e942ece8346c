"""Limits on what a model may ask for, all well above real use."""

MAX_RANK = 32
MAX_NESTING = 32  # of subgraphs and function calls together
MAX_EXPANDED_NODES = 1_000_000  # that inlining functions may add
MAX_FOLDED_BYTES = 1 << 20  # unless the result is no larger than its inputs
MAX_SYMBOLIC_ELEMENTS = 64  # in a tensor that is traced as Python ints
