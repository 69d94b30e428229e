"""What one fit leaves for another of the same loss, so that no pass over the data is repeated."""

from typing import NamedTuple

import jax
from jax import Array

from jaxcons.hessians import Hessian
from jaxcons.losses.base import Duality, Loss, Point
from jaxcons.pytree import Node
from jaxcons.solvers.kept_model import KeptModel


class Groundwork(Node):
    """All that can be worked out from the loss alone."""

    null: Point
    null_deviance: Array
    null_hessian: Hessian  #: For a quadratic loss, the Hessian everywhere.
    null_diagonal: Array
    duality: Duality | None

    @staticmethod
    def of(loss: Loss) -> "Groundwork":
        null = loss.null_point()
        hessian = loss.hessian(null)
        model = hessian.model(may_copy=False) if loss.quadratic else hessian
        return Groundwork(null, loss.null_deviance(null), model, hessian.diagonal(), loss.duality())


class Restart(NamedTuple):
    """A start for `solve`, which is valid only for the loss that it was made of."""

    point: Point
    model: KeptModel | None
    #: The leaves of the `Groundwork`, less the loss's own: a `vmap` would copy X for each lane.
    kept: list[Array | None]

    @classmethod
    def of(cls, loss: Loss) -> "Restart":
        groundwork, own = Groundwork.of(loss), set(map(id, jax.tree.leaves(loss)))
        kept = [None if id(leaf) in own else leaf for leaf in jax.tree.leaves(groundwork)]
        return cls(groundwork.null, KeptModel.blank(loss, groundwork.null), kept)

    def groundwork(self, loss: Loss) -> Groundwork:
        """`Groundwork.of(loss)`. What is traced here and then replaced is never compiled."""
        fresh, structure = jax.tree.flatten(Groundwork.of(loss))
        pairs = zip(fresh, self.kept, strict=True)
        return jax.tree.unflatten(structure, [new if old is None else old for new, old in pairs])
