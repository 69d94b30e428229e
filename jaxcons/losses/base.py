"""What a loss declares to the solvers and to the theory."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.hessians import Hessian
from jaxcons.losses.autodiff import AutodiffHessian
from jaxcons.noise import Bootstrap, Bounded, Noise
from jaxcons.noise.maps import NoiseMap
from jaxcons.pytree import Node
from jaxcons.requirements import NoGuarantee, Requirement
from jaxcons.scales import Scale

if TYPE_CHECKING:
    from jaxcons.losses.glm import GLM

_FAR = 32  # Newton steps.


class Domain(enum.Flag):
    """What θ is. A solver adapts any regularizer to it."""

    ARRAY = 0
    SYMMETRIC = enum.auto()
    FREE_DIAGONAL = enum.auto()  #: The regularizer does not see the diagonal.
    DEFINITE = enum.auto()  #: The loss is finite only for a positive definite θ.
    SIMPLEX = enum.auto()


class Point(NamedTuple):
    """A loss evaluated at θ, with the intercept that is best for that θ.

    Solvers therefore never see the intercept: they minimize `min_b L_n(θ, b)` over θ.
    """

    params: Array
    intercept: Array
    value: Array  #: `L_n`, less any constant that keeps it accurate.
    rounding: Array  #: How much of `value` may be rounding error.
    gradient: Array
    cache: Any = None  #: Whatever else the loss wants back.


class DualPoint(NamedTuple):
    """A dual variable u of `L_n(θ) = f(Xθ)` that meets the loss's own constraints."""

    residual: Array  #: u.
    gradient: Array  #: `Xᵀu`.
    rounding: Array  #: The rounding error in each entry of `gradient`.
    blur: Array  #: The rounding error in each entry of Xθ.
    unmoved: bool = False  #: Whether u is known to be `∇f` at θ itself.

    def blur_effect(self, slope: Array, curvature: Array) -> Array:
        """How far that error can move a Fenchel-Young term with this slope and curvature in Xθ."""
        return self.blur * (jnp.abs(slope) + 2 * curvature * self.blur)


class Duality(ABC):
    """The loss's half of a duality gap."""

    @abstractmethod
    def quick_dual_point(self, point: Point) -> DualPoint:
        """`∇f` at θ, with generous bounds on rounding that cost no pass over the data."""

    @abstractmethod
    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        """`∇f` at θ, or its linear prediction at `θ + direction`, with the least rounding."""

    @abstractmethod
    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        """`f(Xθ) + f*(u) − <u, Xθ>` at `u = shrink · dual.residual`, rounding included."""

    def dual_point_at(self, point: Point, gradient: Array) -> DualPoint | None:
        """The dual point with this gradient, if the gradient is itself the dual variable."""
        return None

    def settled(self) -> Array | bool:
        """A mask of the coordinates at which the quick dual point's gradient is exactly zero."""
        return False


class Samples(NamedTuple):
    """What cross-validation may hold out: rows, or the entries of a matrix."""

    weights: Array
    classes: Array | np.ndarray | None = None  #: Labels to stratify by.
    of_entries: bool = False


class Loss(Node, ABC):
    """The base of losses. A smooth convex loss needs only `__call__` and `start`.

    The other methods are what it may declare beyond that, for speed, a gap or a rate.

    >>> class Distance(jc.Loss):
    ...     target: jax.Array
    ...     def __call__(self, params, intercept=None):
    ...         return jnp.sum((params - self.target) ** 2) / 2
    ...     def start(self):
    ...         return jnp.zeros_like(self.target)
    >>> print(jc.solve(Distance(jnp.array([3.0, 0.5])), reg.L1(), 1.0).params.round(4))
    [2. 0.]
    """

    #: Whether `hessian(point).restrict` is cheap, so that working sets pay.
    has_columns: ClassVar[bool] = False
    #: Whether a product with the Hessian costs much less than a gradient.
    has_cheap_hessian: ClassVar[bool] = False
    #: Whether `hessian` is the second derivative itself, and no mere stand-in for steps.
    exact_hessian: ClassVar[bool] = True
    #: Whether the start says too little of the curvature to measure stationarity by.
    local_units: ClassVar[bool] = True
    #: Whether `own_rate` holds on every draw, so that δ may be 0.
    has_sure_rate: ClassVar[bool] = False
    #: For each axis of θ, a data frame's labels or None. They are no part of the pytree, so new
    #: names never recompile, and a loss that is passed into `jit` forgets them.
    names: ClassVar[tuple[tuple[str, ...] | None, ...]] = ()

    @abstractmethod
    def __call__(self, params: Array, intercept: Array | None = None) -> Array:
        """`L_n(θ)`."""

    @abstractmethod
    def start(self) -> Array:
        """The null model: a θ at which the loss is finite. It fixes the shape and the dtype."""

    @property
    def params_shape(self) -> tuple[int, ...]:
        """The shape of θ."""
        return self.start().shape

    @property
    def quadratic(self) -> bool:
        """Whether the Hessian is the same at every θ."""
        return False

    @property
    def intercept(self) -> bool:
        """Whether an unpenalized intercept is fitted beside θ."""
        return False

    @property
    def domain(self) -> Domain:
        """What θ is."""
        return Domain.ARRAY

    def as_params(self, params: Any, name: str = "params") -> Array:
        """θ as the user gave it, in the loss's dtype, once its shape is known to be right."""
        start = jax.eval_shape(type(self).start, self)
        params = jnp.asarray(params, start.dtype)
        if params.shape != start.shape:
            raise ValueError(f"{name} must have shape {start.shape}, not {params.shape}")
        return params

    def axis_names(self, axis: int) -> tuple[str, ...] | None:
        """A data frame's labels for one axis of θ, if there are any."""
        return self.names[axis] if self.names else None

    def standardized(self) -> tuple[Self, Array | None]:
        """The loss of φ for variables of unit spread, and the factors in `θ = factors · φ`.

        None for the factors means that there is nothing to standardize.
        """
        return self, None

    def coefficients(self, params: Any) -> Array:
        """θ in the units of the user's own variables."""
        return jnp.asarray(params)

    def from_coefficients(self, coefficients: Array, intercept: Array) -> tuple[Array, Array]:
        """The θ and the intercept that predict as these do, which are in the user's units."""
        return ratio(coefficients, self.coefficients(jnp.ones_like(coefficients))), intercept

    def for_many_fits(self) -> Self:
        """The same loss, with its data copied into a faster form if a path or folds repay that."""
        return self

    def requirements(self) -> Iterator[Requirement]:
        """Conditions on the data. A solver flags a loss that was traced and breaks one."""
        return iter(())

    def null_point(self) -> Point:
        """The null model, evaluated."""
        return self.evaluate(self.start())

    def evaluate(self, params: Array) -> Point:
        """The value and the gradient; both are non-finite outside the loss's domain."""
        # Under `shard_map`, the gradient at a θ that all devices share would be summed over them.
        params = varying_like(params, self(params))
        value, gradient = jax.value_and_grad(self)(params)
        gradient = jnp.where(jnp.isfinite(value), gradient, jnp.nan)
        eps = machine_eps(value)
        rounding = 4 * eps * (jnp.abs(value) + jnp.abs(gradient * params).sum())
        point = Point(params, jnp.zeros_like(value), value, rounding, gradient)
        # The function may cancel terms as large as θᵀHθ, as a residual or a deviance does.
        # The cap keeps real progress from passing for rounding.
        terms = jnp.abs(inner(params, AutodiffHessian(self, point) @ params))
        hidden = jnp.fmin(4 * eps * terms, eps ** (1 / 3) * jnp.abs(value))
        return point._replace(rounding=rounding + hidden)

    def reevaluate(self, params: Array, point: Point) -> Point:
        """`evaluate` at the θ of `point`, in a form that JAX can differentiate.

        Only a loss whose `evaluate` iterates, as for an intercept, needs to define this.
        """
        return self.evaluate(params)

    def value_at(self, point: Point) -> Array:
        """`L_n` itself at a point, with any constant that `point.value` leaves out."""
        return point.value

    def hessian(self, point: Point) -> Hessian:
        """The second derivative at a point."""
        return AutodiffHessian(self, point)

    def null_deviance(self, null: Point) -> Array:
        """How far the loss can fall from the null model: the unit of a solver's `tol`.

        The default is the fall of the quadratic model along the gradient.
        """
        fall = inner(ratio(null.gradient, self.hessian(null).diagonal()), null.gradient) / 2
        fall += self.least_deviance(null)
        return jnp.where(fall > 0, fall, 1)

    def least_deviance(self, null: Point) -> Array:
        """A unit for a start that may be the minimum: the way back to zero, and rounding."""
        way_back = inner(self.hessian(null).diagonal() * null.params, null.params) / 2
        return way_back + machine_eps(way_back) ** 0.5 * jnp.abs(self.value_at(null))

    def duality(self) -> Duality | None:
        """The conjugate, if one is known. Without it the gap is infinite."""
        return None

    def falls_forever(self, point: Point, direction: Array) -> Array:
        """Whether a Newton direction, taken where the gap is small, shows there is no minimum."""
        # Coordinates that have settled would drown a tail's curvature in their own rounding.
        null = self.null_point()
        units = jnp.sqrt(self.hessian(null).diagonal())
        travelled = jnp.max(units * jnp.abs(point.params - null.params))
        direction *= units * jnp.abs(direction) > machine_eps(units) ** 0.5 * travelled
        # Near a minimum Newton's step is too short to change the curvature. On a tail it is not.
        far = self.evaluate(point.params + _FAR * direction)
        here, there = (inner(direction, self.hessian(at) @ direction) for at in (point, far))
        flattens = jnp.maximum(jnp.abs(there), inner(far.gradient, direction) / _FAR) < here / 100
        return flattens & (far.value <= point.value + point.rounding + far.rounding)

    def lacks_minimum(self) -> Array | None:
        """Whether the data alone shows that the loss, unpenalized, has no minimum."""
        return None

    def pull(self, params: Array) -> Array:
        """What `λR` must hold back if the fit is to stay at θ."""
        return -self.evaluate(params).gradient

    # Other problems that a solver takes up in place of this one.

    @property
    def smooth(self) -> bool:
        """Whether gradient steps can minimize the loss. If not, it has an `envelope`."""
        return True

    def envelope(self, multiplier: Array, step: Array) -> "Loss":
        """`min_x L_n(x) + <multiplier, θ − x> + ‖θ − x‖² / (2 step)`.

        It is smooth and nowhere above the loss, and meets it where its gradient is `multiplier`.
        """
        raise NotImplementedError

    @property
    def convex(self) -> bool:
        """Whether the loss is known to be convex."""
        return True

    def majorant(self, params: Array) -> "Loss | None":
        """A convex loss that, up to a constant, meets this one at θ and is nowhere below it."""
        return None

    @property
    def attempts(self) -> int:
        """How many starts to try, for a loss with many local minima."""
        return 0

    def attempt(self, index: Array, best: Array) -> Array:
        """One of those starts, given the best θ so far."""
        raise NotImplementedError

    # Cross-validation.

    def samples(self) -> Samples:
        """The samples that `subset` chooses from."""
        raise ValueError(
            f"this {type(self).__name__} has no samples to split into folds; pass validation="
        )

    def subset(self, mask: Array, size: int) -> Self:
        """The loss with each sample's weight times its mask. A rate may suppose `size` samples."""
        raise NotImplementedError

    def summarized(self, groups: np.ndarray) -> "tuple[Self, np.ndarray] | None":
        """A loss of far fewer samples, and their groups, with the same loss on every group.

        `groups` numbers each sample's from 0. None if that cannot be had, or would save little.
        """
        return None

    def cannot_spare(self, mask: np.ndarray) -> np.ndarray:
        """The samples outside the mask without which the subset would have no minimum."""
        return np.zeros(mask.shape, bool)

    def score(self, params: Array, intercept: Array) -> Array:
        """`L_n` as a held-out loss: half the deviance, where a perfect fit has a finite loss."""
        return self(params, intercept if self.intercept else None)

    # Assumptions A and C.

    @property
    def linear_deviation(self) -> bool:
        """Whether `L_n − L` is linear in θ. If not, `deviation` is only a lower bound."""
        return True

    def deviation(self, expected: "Loss", scale: Scale) -> Array:
        """`sup |L_n − L| / c`."""
        return scale.dual(self.deviation_gradient(expected))

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        """A proved ε that does not come from `noise_map`; None to use that."""
        return None

    def paper_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        """The paper's ε, corrected where it is wrong; None to use `noise_map`."""
        return self.own_rate(scale, noise, delta)

    def noise_map(self) -> NoiseMap:
        """How the noise enters the gradient; `rate` is built on it."""
        raise NoGuarantee(f"{type(self).__name__} declares no `noise_map`, so it has no rate")

    def default_noise(self) -> Noise:
        """The noise model that the family and the data allow."""
        source = self.noise_map()
        if source.width < jnp.inf:
            return Bounded(source.width)
        if source.observed is None:
            raise NoGuarantee("the responses are unbounded, so say what their noise is")
        return Bootstrap()  # It allows for overdispersion, and for correlated tasks.

    def own_assumption(self, noise: Noise) -> str | None:
        """What this noise model says of the data, in words, if not what it says of responses."""
        return None

    def as_glm(self) -> "GLM | None":
        """The GLM that this loss is once θ is reshaped, whose certificates it then shares."""
        return None

    def residuals(self, params: Array) -> Array | None:
        """`(samples, tasks)`: the responses less the means that θ gives them, if those differ."""
        return None

    def deviation_gradient(self, expected: "Loss") -> Array:
        """The W with `L_n − L = −<W, θ>`, for a loss whose deviation is linear."""
        raise ValueError(f"{type(self).__name__} does not declare that `L_n − L` is linear")

    def sharpness(self, theta_star: Array) -> Array | None:
        """For a loss with kinks at θ*, an s with `L(θ) − L(θ*) ≥ s ‖θ − θ*‖∞`."""
        return None

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        """`(ν, D)` with `L(θ) − L(θ*) ≥ ν z² / (2 + D z)` at `z = ‖θ − θ*‖`, for ord ∞ or 2.

        Asked of an expected loss. The default, ν = 0, is true of any and promises nothing.
        """
        zero = jnp.zeros((), theta_star.dtype)
        return zero, zero
