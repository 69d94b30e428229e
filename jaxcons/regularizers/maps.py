"""Linear maps K, for regularizers of the form `g(Kθ)`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import Numeric, ratio
from jaxcons.pytree import Node, static


class LinearMap:
    """The identity, and the base of the other maps."""

    def __call__(self, params: Array) -> Array:
        """`Kθ`."""
        return params

    def transpose(self, values: Array) -> Array:
        """`Kᵀu`."""
        return values

    def curvature(self) -> Array | float:
        """A diagonal, which broadcasts against `Kθ`, that is at least `KKᵀ`."""
        return 1.0

    def carry(self, pull: Array, penalized: Array) -> Array:
        """A u with `Kᵀu = pull`, given that there is one that is zero off the mask `penalized`."""
        return pull

    def settle(self, params: Array, vanishes: Array) -> Array:
        """A θ nearby for which these entries of `Kθ`, already small, are exactly zero."""
        return jnp.where(vanishes, 0, params)


class Copies(LinearMap, Node):
    """`θ[members]`: a copy of each coordinate for each group that holds it."""

    members: Numeric
    size: int = static()  #: The number of coordinates, each of which has a copy.

    def __call__(self, params: Array) -> Array:
        self.check_shape(params.shape)
        return params.at[self.members].get(mode="promise_in_bounds")

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise a ValueError unless the copies cover exactly the coordinates of such a θ."""
        check_cover(self.size, shape)

    def transpose(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.members, self.size, mode="promise_in_bounds")

    def curvature(self) -> Array:
        return self.transpose(jnp.ones_like(self.members)).max()

    def carry(self, pull: Array, penalized: Array) -> Array:
        shares = penalized.astype(pull.dtype)
        return shares * self(ratio(pull, self.transpose(shares)))

    def settle(self, params: Array, vanishes: Array) -> Array:
        return jnp.where(self.any(vanishes), 0, params)

    def any(self, mask: Array) -> Array:
        """For each coordinate, whether the mask holds one of its copies."""
        return self.transpose(mask.astype(jnp.int32)) > 0

    def spread(self, params: Array) -> Array:
        """Parts that add up to θ, each coordinate being shared equally among its copies."""
        return self.carry(params, self(jnp.ones(params.shape, bool)))


@dataclass
class OfParts(LinearMap):
    """A map applied to the sum of the parts: `K Cᵀ φ`."""

    outer: LinearMap
    copies: Copies

    def __call__(self, params: Array) -> Array:
        return self.outer(self.copies.transpose(params))

    def transpose(self, values: Array) -> Array:
        return self.copies(self.outer.transpose(values))

    def curvature(self) -> Array:
        return self.outer.curvature() * self.copies.curvature()

    def carry(self, pull: Array, penalized: Array) -> Array:
        # The copies of a coordinate are all pulled alike, so their mean is any one of them.
        total, count = (self.copies.transpose(x) for x in (pull, jnp.ones_like(pull)))
        return self.outer.carry(total / count, penalized)

    def settle(self, params: Array, vanishes: Array) -> Array:
        kept = self.outer.settle(self.copies.transpose(jnp.ones_like(params)), vanishes)
        return jnp.where(self.copies(kept) == 0, 0, params)


def check_cover(covered: int, shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless groups that cover so many coordinates suit a θ of this shape."""
    size = shape[0] if shape else 0
    if covered > size:
        raise ValueError(f"group index {covered - 1} is out of range for {size} coordinates")
    if covered < size:
        raise ValueError(
            f"the groups cover coordinates 0 to {covered - 1}, but there are {size}; "
            "each must be in a group (give a group weight 0 to leave it free)"
        )
