"""What a regularizer declares to the solvers and to the theory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import inner, machine_eps, ratio
from jaxcons.pytree import Node
from jaxcons.requirements import Requirement


class Blocks(NamedTuple):
    """Blocks of one size, in a norm that is a weighted sum of the 2-norms of blocks."""

    indices: Array  #: `(blocks, size)`.
    weights: Array  #: `(blocks,)`.


class Regularizer(Node, ABC):
    """The base of convex regularizers. Solving needs only `__call__` and `prox`.

    >>> class NonNegative(jc.Regularizer):
    ...     def __call__(self, params):
    ...         return jnp.where(jnp.all(params >= 0), 0.0, jnp.inf)
    ...     def prox(self, v, step):
    ...         return jnp.maximum(v, 0)
    >>> print(jc.solve(losses.GLM(jnp.eye(2), [1.0, -1.0]), NonNegative(), 1.0).params.round(4))
    [1. 0.]
    """

    @abstractmethod
    def __call__(self, params: ArrayLike) -> Array:
        """`R(θ)`."""

    @abstractmethod
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        """`argmin_θ ‖θ − v‖₂² / 2 + step R(θ)`."""

    @property
    def scale(self) -> "Norm | None":
        """The paper's c, a norm with `c ≤ R + κ` (Assumption B); None if there is none."""
        return None

    @property
    def kappa(self) -> ArrayLike:
        """The κ of Assumption B."""
        return 0.0

    def requirements(self) -> Iterator[Requirement]:
        """Conditions on the fields. A solver flags a regularizer that was traced and breaks one."""
        return iter(())

    def free(self, params: Array) -> Array | None:
        """A mask of the coordinates that R ignores; None if there can be none."""
        return None

    def zero_level(self, z: Array) -> Array:
        """The least λ for which z is a subgradient of `λR` at 0."""
        raise ValueError(f"{type(self).__name__} declares no `zero_level`, so no lambda_max")

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        """The regularizer's half of a duality gap, or None if its conjugate is unknown.

        Returns a factor s in [0, 1] that makes `(λR)*(s z)` finite, and an upper bound on
        `λR(θ) + (λR)*(s z) − <s z, θ>`.
        """
        return None


class Norm(Regularizer):
    """The base of norms. With a value, a prox and a dual, a norm gets certified fits.

    >>> class Double(jc.Norm):
    ...     def __call__(self, params):
    ...         return 2 * reg.L1()(params)
    ...     def prox(self, v, step):
    ...         return reg.L1().prox(v, 2 * step)
    ...     def dual(self, w):
    ...         return reg.L1().dual(w) / 2
    >>> float(jc.lambda_max(losses.GLM(jnp.eye(2), [4.0, 1.0]), Double()))
    1.0
    """

    @abstractmethod
    def dual(self, w: ArrayLike) -> Array:
        """`sup <w, θ> / R(θ)`."""

    @property
    def scale(self) -> "Norm":
        return self

    def blocks(self, params: Array) -> list[Blocks] | None:
        """The blocks and weights with `R(θ) = Σ_G weight_G ‖θ_G‖₂`, if R has that form."""
        return None

    def l1_factor(self, params: Array) -> Array:
        """A k with `‖θ‖₁ ≤ k R(θ)` for every θ shaped like `params`."""
        blocks = self.blocks(params)
        if blocks is None:
            raise ValueError(f"{type(self).__name__} declares no `l1_factor`, so it has no rate")
        return jnp.array([(b.indices.shape[1] ** 0.5 / b.weights).max() for b in blocks]).max()

    def zero_level(self, z: Array) -> Array:
        return self.dual(z)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        # The conjugate is 0 on the dual ball of radius λ, and infinite off it.
        shrink = jnp.minimum(1, ratio(lam, self.dual(z), 1))
        penalty = lam * self(params)
        term = jnp.maximum(penalty - shrink * inner(z, params), 0)
        return shrink, term + 4 * machine_eps(params) * penalty
