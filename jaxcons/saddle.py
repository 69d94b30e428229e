"""A penalty as a saddle problem in which every kink belongs to a prox with a direct form.

The variables x come in blocks. With a smooth `coupling`, minimizing `L(θ) + λR(θ)` is

    min over primal blocks, max over dual blocks of
        L(params(x)) + coupling(x) + Σ_primal cost(xₖ) − Σ_dual cost*(xₖ).

Most regularizers are one primal block, θ itself. A term `g(Kθ)` adds a dual block u with the
cost g and the coupling `<u, Kθ>`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner

Variables = list[Array]


class Block(NamedTuple):
    """A cost, its prox `(v, step) -> argmin`, and a step in the units of the prox's argument."""

    cost: Callable[[Array], Array | float]
    prox: Callable[[Array, Array], Array]
    step: Array
    dual: bool = False

    @classmethod
    def free(cls, step: Array) -> "Block":
        """Variables that cost nothing."""
        return cls(lambda _: 0.0, lambda v, _: v, step)

    @classmethod
    def multiplier(cls, step: Array) -> "Block":
        """Multipliers, which hold at zero whatever they are coupled to."""
        return cls(lambda _: 0.0, lambda v, _: jnp.zeros_like(v), step, dual=True)

    def land(self, v: Array) -> Array:
        """The prox at the block's own step."""
        return self.prox(v, self.step)


class Saddle(NamedTuple):
    """The blocks, and how they are joined."""

    blocks: list[Block]
    #: x at the optimum, given θ, the loss's pull `−∇L` and the memory of the solver's prox.
    locate: Callable[[Array, Array, Any], Variables] = lambda params, pull, memory: [params]
    params: Callable[[Variables], Array] = lambda x: x[0]  #: Linear.
    coupling: Callable[[Variables], Array | float] = lambda x: 0.0

    def with_dual(self, block: Block, image: Callable[[Variables], Array]) -> "Saddle":
        """The problem with the further term `block.cost(image(x))`. It leaves `locate` as it is."""
        return self._replace(
            blocks=[*self.blocks, block],
            coupling=lambda x: self.coupling(x) + inner(x[len(self.blocks)], image(x)),
        )
