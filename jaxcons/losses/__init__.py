"""Empirical losses `L_n`. Each is a callable pytree that holds its data."""

from jaxcons.losses.base import Loss
from jaxcons.losses.glm import GLM

__all__ = ["GLM", "Loss"]
