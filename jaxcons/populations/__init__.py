"""Data-generating processes with a known truth, each under the name of its loss."""

from jaxcons.populations.base import Population
from jaxcons.populations.glm import GLM

__all__ = ["GLM", "Population"]
