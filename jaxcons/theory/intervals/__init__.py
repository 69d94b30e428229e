"""Intervals that hold for all of θ* at once. They take the loss in float64, and work in NumPy."""

from jaxcons.theory.intervals.base import Intervals, Request, intervals_for

# Each of these registers the losses that it serves.
from jaxcons.theory.intervals import graphical, means, regression  # isort: skip  # noqa: F401

__all__ = ["Intervals", "Request", "intervals_for"]
