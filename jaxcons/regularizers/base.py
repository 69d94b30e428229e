"""What a regularizer declares to the solvers and to the theory."""

import enum
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, distinct_values, inner, machine_eps, ratio
from jaxcons.inputs import as_numeric, as_scalar
from jaxcons.pytree import Node
from jaxcons.regularizers.maps import Copies, LinearMap
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.saddle import Block, Saddle
from jaxcons.scales import Blocks
from jaxcons.tangents import pinned_lazily


class Summand(NamedTuple):
    """One term `a R` of a sum."""

    coefficient: Numeric
    term: "Regularizer"


class Lift(NamedTuple):
    """`R(θ)` as the least `on_parts(φ)` over the parts φ with `copies.transpose(φ) = θ`."""

    on_parts: "Regularizer"
    copies: Copies
    parts_of: Callable[[Array], Array]  #: The best φ for a θ.


class Feature(enum.Flag):
    """Something about θ that a subgradient can depend on, and that a prox can leave intact.

    If B's prox keeps a feature that A reads, the prox of A + B is A's followed by B's (Yu, 2013).
    """

    NONE = 0
    SIGNS = enum.auto()  #: Kept if no entry changes sign, or leaves zero.
    ORDER = enum.auto()  #: Kept if no two entries swap, or part from a tie.
    DIRECTION = enum.auto()  #: Kept if θ is only scaled.
    ENTRIES = enum.auto()  #: Read by a sum over single entries; kept by clipping.


class Regularizer(Node, ABC):
    """The base of regularizers. Solving needs only `__call__` and `prox`.

    R must not be negative, and must be convex unless it has a `convex_model`. `a * R` and
    `R1 + R2` are regularizers too.

    >>> class NonNegative(jc.Regularizer):
    ...     constrained = True
    ...     def __call__(self, params):
    ...         return jnp.where(jnp.all(params >= 0), 0.0, jnp.inf)
    ...     def prox(self, v, step):
    ...         return jnp.maximum(v, 0)
    >>> print(jc.solve(losses.GLM(jnp.eye(2), [1.0, -1.0]), NonNegative(), 1.0).params.round(4))
    [1. 0.]
    """

    __array_ufunc__ = None  # So that a NumPy number times R comes to `__rmul__`.

    @abstractmethod
    def __call__(self, params: ArrayLike) -> Array:
        """`R(θ)`."""

    @abstractmethod
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        """`argmin_θ ‖θ − v‖₂² / 2 + step R(θ)`."""

    def times(self, lam: Array, params: Array) -> Array:
        """`λ R(θ)`. At λ = 0 a constraint still binds, and an overflow costs nothing."""
        value = self(params)
        infinite = value == jnp.inf
        binds = infinite & (self.constrained | (lam > 0))
        return jnp.where(binds, jnp.inf, lam * jnp.where(infinite, 0, value))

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

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise a ValueError if a field that is not traced does not suit a θ of this shape."""

    def l1_weights(self, params: Array) -> Array | None:
        """The w with `R(θ) = Σⱼ wⱼ |θⱼ|`, if R is of that form."""
        return None

    def mirrored(self) -> "Regularizer":
        """One that equals R on symmetric matrices, and if it can treats θᵢⱼ and θⱼᵢ alike."""
        return self

    # Directions that cost nothing, and points that are ruled out.

    def free(self, params: Array) -> Array | None:
        """A mask of the coordinates that R ignores, alone or `tied`; None if there can be none."""
        return None

    def tied(self, values: Array) -> Array:
        """`values`, averaged over each set of coordinates of which R sees only differences."""
        return values

    def tied_at(self, lam: ArrayLike, values: Array) -> Array:
        """`tied` for `λR`, which at λ = 0 ties nothing."""
        return jnp.where(jnp.asarray(lam) > 0, self.tied(values), values)

    def free_at(self, lam: Array, params: Array) -> Array:
        """`free` for `λR`, which at λ = 0 leaves all free."""
        free = self.free(params)
        return jnp.broadcast_to(lam == 0, params.shape) | (False if free is None else free)

    def untied(self, like: Array) -> Array:
        """A mask of the coordinates that are tied to no other."""
        probe = distinct_values(like)
        return self.tied(probe) == probe

    def ignored(self, direction: Array) -> Array:
        """The part of a direction along which R is constant."""
        free = self.free(direction)
        return jnp.where(False if free is None else free, self.tied(direction), 0)

    def ignored_near(self, params: Array, lam: Array, direction: Array) -> Array:
        """The part of a direction along which `λR` is constant near θ, both ways."""
        held = self.tied_at(lam, self.on_boundary(params).astype(params.dtype))
        return jnp.where(self.free_at(lam, params) & (held == 0), self.tied_at(lam, direction), 0)

    @property
    def constrained(self) -> bool:
        """Whether R is infinite outside a convex set, which then binds even at λ = 0."""
        return False

    @property
    def on_simplex(self) -> bool:
        """Whether that set holds only distributions."""
        return False

    def feasible(self, params: Array) -> Array:
        """θ if R is finite there, and else a point nearby at which it is."""
        return self.prox(params, 0.0) if self.constrained else params

    def on_boundary(self, params: Array) -> Array:
        """A mask of the coordinates that cannot move both ways and keep R finite."""
        return jnp.zeros(params.shape, bool)

    def in_units(self, factors: Array) -> "Regularizer":
        """For a constraint, the one on φ that puts `θ = factors · φ` in the same set."""
        raise ValueError(
            f"{type(self).__name__} confines θ in a way that standardizing would change; "
            "pass standardize=False"
        )

    # Duality.

    def tangent(self, params: Array) -> "Regularizer":
        """R's directional derivative at a θ whose penalized part is zero."""
        raise ValueError(f"{type(self).__name__} declares no `tangent`, so no lambda_max")

    def zero_level(self, z: Array) -> Array:
        """The least λ for which z is a subgradient of `λR` at 0."""
        return self.tangent(jnp.zeros_like(z)).zero_level(z)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        """The regularizer's half of a duality gap, or None if its conjugate is unknown.

        Returns a factor s in [0, 1] that makes `(λR)*(s z)` finite, and an upper bound on
        `λR(θ) + (λR)*(s z) − <s z, θ>`.
        """
        return None

    # Sums.

    def __add__(self, other: "Regularizer") -> "Regularizer":
        from jaxcons.regularizers.sums import add

        if not isinstance(other, Regularizer):
            return NotImplemented
        return add(*self.summands(), *other.summands())

    def __radd__(self, other: int) -> "Regularizer":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For `sum`.

    def __mul__(self, factor: Any) -> Any:
        from jaxcons.regularizers.sums import add

        name = "the factor of a regularizer"
        factor = as_scalar(factor, name)
        enforce(nonnegative(name, factor))
        return add(*(Summand(factor * a, term) for a, term in self.summands()))

    __rmul__ = __mul__

    def summands(self) -> tuple[Summand, ...]:
        """R as a sum of multiples of regularizers that are not sums."""
        return (Summand(as_scalar(1, "1"), self),)

    def merged(self, summands: tuple[Summand, ...]) -> tuple[Summand, ...]:
        """The terms of a sum that holds R, with those of R's kind as one, if they must be."""
        return summands

    @property
    def reads(self) -> Feature:
        """The features of θ, any one of which settles that a subgradient is still one."""
        return Feature.NONE

    @property
    def keeps(self) -> Feature:
        """The features of v that the prox leaves intact."""
        return Feature.NONE

    # For a prox that has no direct form; `splitting.Composite` fills these in.

    def pieces(self, params: Array) -> "list[Regularizer]":
        """Simpler regularizers that add up to R, for a θ of this shape."""
        return [self]

    @property
    def has_direct_prox(self) -> bool:
        """Whether splitting should call this piece's `prox`, or else use its `composition`."""
        return True

    def composition(self, params: Array) -> "tuple[Regularizer, LinearMap]":
        """g and K with `R(θ) = g(Kθ)`, where g has a direct prox."""
        return self, LinearMap()

    def blank_memory(self, params: Array) -> Any:
        """What a solver should first pass to `warm_prox`."""
        return None

    def warm_prox(self, v: Array, step: Array, memory: Any, stride: Array) -> tuple[Array, Any]:
        """`prox` as an `accelerated.Prox`."""
        return self.prox(v, step), memory

    def warm_fenchel_young(
        self, params: Array, z: Array, lam: Array, memory: Any
    ) -> tuple[Array, Array] | None:
        """`fenchel_young`, helped by the memory of `warm_prox`."""
        return self.fenchel_young(params, z, lam)

    # Other problems that a solver takes up in place of this one.

    def lifted(self) -> Lift | None:
        """R in terms of latent parts, if it is defined by them."""
        return None

    @property
    def convex(self) -> bool:
        """Whether R is convex."""
        return True

    def convex_model(self, params: Array, pull: Array, progress: ArrayLike) -> "Regularizer":
        """A convex stand-in for R, of the same structure whatever the arguments.

        At `progress` 0 it is nowhere above R. At 1 it is nowhere below R, and equal to it at θ.
        Where there is a choice, it should let θ move along `pull`.
        """
        return self

    # Derivatives of a fit.

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        """A convex `λR` in blocks whose proxes JAX can differentiate; by default, in one.

        `step` is in the units of θ, and is one number unless R is `Separable`.
        """
        cost = functools.partial(self.times, lam)
        return Saddle([Block(cost, lambda v, step: self.prox(v, lam * step), step)])

    def _leaving(self, v: Array, step: Array, idle: Array, landed: Array) -> Array:
        """`landed`, the prox of a piecewise linear R, with its slope in a step or weight of 0."""

        def moving(term: Regularizer, v: Array, step: Array, idle: Array, landed: Array) -> Array:
            return jnp.where(idle, v - step * jax.grad(term)(lax.stop_gradient(v)), landed)

        return pinned_lazily(moving, landed, self, v, step, idle, landed)

    def remainder(self, params: Array) -> Array:
        """R less the `convex_model` that touches it at θ, that model being held where it is."""
        if self.convex:
            return jnp.zeros((), params.dtype)
        at = lax.stop_gradient(params)
        return self(params) - self.convex_model(at, at, 1.0)(params)


def compiled[Method: Callable[..., Any]](method: Method) -> Method:
    """For a method with a loop in it, which a plain call would otherwise compile every time."""
    jitted, name = jax.jit(method), list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def call(self: Regularizer, *given: Any, **named: Any) -> Any:
        array = as_numeric(given[0] if given else named.pop(name), name)
        self.check_shape(array.shape)
        return jitted(self, array, *given[1:], **named)

    return cast(Method, call)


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

    #: For a scale `KL + 1`, the kind of distribution that θ stands for.
    posterior: ClassVar[str | None] = None

    @abstractmethod
    def dual(self, w: ArrayLike) -> Array:
        """`sup <w, θ> / R(θ)`."""

    @property
    def scale(self) -> "Norm | None":
        return self

    @property
    def reads(self) -> Feature:
        return Feature.DIRECTION

    def blocks(self, params: Array) -> list[Blocks] | None:
        """Blocks and weights with `dual(w) ≤ max_G ‖w_G‖₂ / weight_G`, for a sharper rate."""
        return None

    def l1_factor(self, params: Array) -> Array:
        """A k with `‖θ‖₁ ≤ k R(θ)` for every θ shaped like `params`.

        The least is the largest dual norm of a vector of ±1. With no `blocks`, the default
        bounds that by the triangle inequality, and may be p times too large.
        """
        blocks = self.blocks(params)
        if blocks is None:
            places = jnp.arange(params.size).reshape(params.shape)
            return lax.map(
                lambda j: self.dual((places == j).astype(params.dtype)), places.ravel()
            ).sum()
        return jnp.array([(b.indices.shape[1] ** 0.5 / b.weights).max() for b in blocks]).max()

    def compatibility(self, params: Array) -> Array | None:
        """A Ψ with `R(d) + α (R(θ) − R(θ + d)) ≤ (α + 1) Ψ ‖d‖₂` for every d and every α ≥ 1.

        It is small for a sparse θ, and gives the fast rate. None if it is not known.
        """
        return None

    def tangent(self, params: Array) -> Regularizer:
        return self

    def zero_level(self, z: Array) -> Array:
        return self.dual(z)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        # The conjugate is 0 on the dual ball of radius λ, and infinite off it.
        shrink = jnp.minimum(1, ratio(lam, self.dual(z), 1))
        penalty = lam * self(params)
        term = jnp.maximum(penalty - shrink * inner(z, params), 0)
        return shrink, term + 4 * machine_eps(params) * penalty
