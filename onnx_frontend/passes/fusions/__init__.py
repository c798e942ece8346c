"""Fusions: each is a pattern with a guard. `_rewriter` holds the one check that no inner value escapes."""
