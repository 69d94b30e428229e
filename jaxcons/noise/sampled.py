"""Noise whose law the user knows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxcons.noise.base import Noise
from jaxcons.pytree import Versioned, static


class Sampled(Noise):
    """Noise of mean 0 that a JAX function `(key, (samples, tasks)) -> e` draws.

    Rates are simulated. The law must not depend on θ*, but samples and tasks may be dependent.

    >>> student = noise.Sampled(lambda key, shape: jax.random.t(key, 5, shape))
    >>> loss = losses.GLM([[1.0]], [0.0])
    >>> bool(2.57 < jc.rate(loss, reg.L1(), student) < 2.83)
    True
    """

    draw: Callable[[Array, tuple[int, int]], Array] = static()

    def __post_init__(self) -> None:
        if not callable(self.draw):
            raise ValueError(f"draw must be a function of (key, shape), not {self.draw!r:.60}")
        self._assign(draw=Versioned(self.draw))  # The variables that it reads may have changed.

    @property
    def assumption(self) -> str:
        return "drawn from the law of the given sampler"

    @property
    def independent_samples(self) -> bool:
        return False

    def sample(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        noise = jnp.asarray(self.draw(key, shape), dtype)
        if noise.shape != shape:
            raise ValueError(f"draw(key, {shape}) must have that shape, not {noise.shape}")
        require_key(self.draw, key, shape, "draw")
        return noise


def require_key(draw: Callable[[Array, Any], Any], key: Array, size: Any, name: str) -> None:
    """Refuse a sampler that ignores its key: compiled, it would give one draw for ever."""
    program = jax.make_jaxpr(lambda key: draw(key, size))(key).jaxpr
    _, (uses_key,) = dce_jaxpr(program, [True] * len(program.outvars))
    if not uses_key:
        raise ValueError(
            f"{name} ignores its key, so every draw would be the same; "
            "use jax.random with that key, and not NumPy's generator"
        )
