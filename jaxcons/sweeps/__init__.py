"""Experiments that hold the theory against many simulated fits."""

from jaxcons.sweeps.check import Check
from jaxcons.sweeps.result import SweepResult, load
from jaxcons.sweeps.runner import sweep

__all__ = ["Check", "SweepResult", "load", "sweep"]
