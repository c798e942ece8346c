"""Finds where half precision breaks a model, and converts models so that it does not."""
