"""Neural-network layers and functions."""

from tensorlib.nn import functional as functional
