"""A Hessian that is dear to form, kept for as long as it serves: the chord method.

Gradients stay exact, so an old matrix costs rounds and never accuracy.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.control import when
from jaxcons.hessians import Hessian, WeightedGram
from jaxcons.losses.base import Loss, Point

_LEAST_WORK = 2**22
_DRIFT = 0.2  # The share of the samples' curvature that may have moved.
_FALL = 0.1  # A round must leave no more than this of the residual.


class KeptModel(NamedTuple):
    """The working set's memory, from round to round and from fit to fit."""

    weights: Array  #: Those that the model was formed with.
    model: Hessian

    @classmethod
    def blank(cls, loss: Loss, point: Point) -> "KeptModel | None":
        """One that is out of date, or None if this loss has no matrix worth keeping."""
        hessian = loss.hessian(point)
        if loss.quadratic or not isinstance(hessian, WeightedGram) or not hessian.forms_matrix():
            return None
        if len(hessian.weights) * point.params.size**2 < _LEAST_WORK:
            return None
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(cls._of, hessian))

    def renewed(self, hessian: Hessian, last_fall: Array | float, moving: Array) -> "KeptModel":
        """This model if it still serves, and else a new one."""
        assert isinstance(hessian, WeightedGram)
        drift = jnp.abs(hessian.weights - self.weights).sum() / hessian.weights.sum()
        serves = (drift < _DRIFT) & (last_fall < _FALL)
        return when(moving & ~serves, partial(self._of, hessian), self)

    @classmethod
    def _of(cls, hessian: WeightedGram) -> "KeptModel":
        return cls(hessian.weights, hessian.model(may_copy=False))
