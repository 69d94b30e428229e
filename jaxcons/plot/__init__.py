"""Figures. They take arrays, and importing them imports matplotlib."""

from jaxcons.plot.curves import sweep_curves
from jaxcons.plot.tuning import descent_curve, validation_curve

__all__ = ["descent_curve", "sweep_curves", "validation_curve"]
