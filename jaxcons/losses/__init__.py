"""Empirical losses `L_n`. Each is a callable pytree that holds its data."""

from jaxcons.losses.base import Loss
from jaxcons.losses.glm import GLM
from jaxcons.losses.gaussian_graphical import GaussianGraphical

__all__ = ["GLM", "GaussianGraphical", "Loss"]
