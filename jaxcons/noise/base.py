"""What a noise model declares: a tail bound for `aᵀe`, a sampler, or a reduction to either."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.inputs import as_scalar
from jaxcons.noise.maps import NoiseMap, Spectrum
from jaxcons.pytree import Node, leaves_by_name
from jaxcons.requirements import NoGuarantee, Requirement, enforce, nonnegative


class Envelope(NamedTuple):
    """`log E exp(s e) ≤ σ² s² / (2 (1 − scale |s|))`, where no scale means sub-Gaussian."""

    sigma: Any
    scale: Any = None
    #: An s with `E f(e) ≤ E f(s N(0, 1))` for every convex f.
    gaussian: Any = None
    #: Of an interval that holds each response, if there is one.
    width: Any = None


class Reduced(NamedTuple):
    """A problem with a plain noise model, whose rate serves for the one that was posed."""

    noise: "Noise"
    source: NoiseMap
    delta: Array


class Noise(Node):
    """The base of noise models. Give one a `log_tail`, or a `sample` if its law is known.

    Every field that is not static is a non-negative number.

    >>> class Hoeffding(jc.Noise):
    ...     def log_tail(self, t, length, peak):
    ...         return jnp.log(2) - t**2 / (2 * length**2)
    >>> loss = losses.GLM(jnp.ones((100, 1)), jnp.zeros(100))
    >>> print(f"{jc.rate(loss, reg.L1(), Hoeffding()):.3f}")
    0.272
    """

    #: Whether a rate from this model holds at every sample size, and not only in the limit.
    finite_sample: ClassVar[bool] = True
    #: Whether the design may depend on earlier noise, so that only `reduce` may look at it.
    adaptive_design: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._assign(**{name: as_scalar(x, name) for name, x in leaves_by_name(self).items()})
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        """Conditions on the fields. `rate` is NaN for a traced model that breaks one."""
        return (nonnegative(name, value) for name, value in leaves_by_name(self).items())

    @property
    def assumption(self) -> str:
        """The model in words that follow "the noise is"."""
        return f"independent between samples, and obeys {self!r}"

    @property
    def independent_samples(self) -> bool:
        """Whether the noise of one sample is independent of the others'."""
        return True

    @property
    def independent_tasks(self) -> bool | None:
        """Whether the entries of one sample are independent too; None if that is not said."""
        return None

    @property
    def allows_t_tests(self) -> bool:
        """Whether the noise is white and Gaussian, and its variance is left to the data."""
        return False

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        """Remove what the bounds cannot take: an unknown scale, or dependence between samples."""
        return Reduced(self, source, delta)

    # For proved bounds.

    @property
    def has_tail(self) -> bool:
        """Whether `log_tail` is declared. If not, rates are simulated."""
        return type(self).log_tail is not Noise.log_tail

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        """A bound on `log P(|aᵀe| > t)`, given `length = ‖a‖₂ > 0` and `peak = ‖a‖∞`."""
        raise NoGuarantee(f"{type(self).__name__} declares no `log_tail`; use method='simulate'")

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        """A level that no `‖A_Gᵀ e‖₂ / weights[G]` exceeds, with probability `1 − δ`."""
        return jnp.full((), jnp.inf, weights.dtype)

    def envelope(self) -> Envelope | None:
        """A bound on the moment generating function, which the bounds for other norms need."""
        return None

    def in_paper(self) -> "Noise":
        """The model under which the paper would treat this noise."""
        return self

    # For simulation.

    def sample(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        """One draw of e, `(samples, tasks)`, from a law that does not depend on θ*."""
        raise NoGuarantee(
            f"method='simulate' needs the law of the noise, which {type(self).__name__} only "
            "bounds; use noise.Gaussian, or noise.Sampled for a law of your own"
        )

    def for_sampling(self, source: NoiseMap, params: Array) -> NoiseMap:
        """A map that gives W the same law, and may be cheaper to apply."""
        return source

    def astype(self, dtype: Any) -> Self:
        """The same model with its fields in this precision."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self)
