"""Figures. They take arrays, and importing them imports matplotlib."""

from jaxcons.plot.curves import sweep_curves

__all__ = ["sweep_curves"]
