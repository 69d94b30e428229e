"""Spins with known couplings, and a sampler for them."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons import losses
from jaxcons.arrays import matmul
from jaxcons.inputs import float_dtype
from jaxcons.losses.ising import MAX_EXACT_NODES, all_states
from jaxcons.noise import Bounded, Noise
from jaxcons.populations.base import Population, symmetric_matrix
from jaxcons.populations.means import multinomial
from jaxcons.pytree import static
from jaxcons.requirements import as_count

_SAMPLES_PER_COUNT = 8  # Drawing one state's count costs about as much as drawing so many samples.


class Ising(Population):
    """Independent samples from `P(x) ∝ exp(Σ_{i<j} θ*ᵢⱼ xᵢ xⱼ + Σᵢ θ*ᵢᵢ xᵢ)`.

    Up to 16 nodes, the states are enumerated. Beyond that, `sample` runs a Gibbs chain for each
    sample, and a sweep draws from a fixed pool of those. L is then exact for the pool, and θ*
    minimizes it only as nearly as the pool is like the model.

    Args:
        theta_star: symmetric couplings, with the fields on the diagonal.
        method: as for `losses.Ising`. The losses penalize the diagonal, as the theorems need.
        sweeps: how often a Gibbs chain updates each spin. Strong couplings need more.
        pool: the number of samples in the pool.

    >>> population = populations.Ising([[0.0, 9.0], [9.0, 0.0]])
    >>> print(population.sample(jax.random.key(0), 4).prod(axis=1))
    [1. 1. 1. 1.]
    """

    method: str = static()
    sweeps: int = static()
    pool: int = static()

    def __init__(
        self, theta_star: Any, method: str = "auto", *, sweeps: int = 200, pool: int = 10_000
    ) -> None:
        self._assign(
            theta_star=symmetric_matrix(theta_star, "theta_star"),
            method=method,
            sweeps=as_count(sweeps, "sweeps", 1),
            pool=as_count(pool, "pool", 1),
        )

    def sample(self, key: Array, n: int) -> Array:
        """`(n, d)` samples of ±1."""
        theta = self._theta()
        if len(theta) > MAX_EXACT_NODES:
            return _gibbs(key, theta, n, self.sweeps)
        states, probabilities = _enumerated(theta)
        return jax.random.choice(key, states, (n,), p=probabilities)

    def expected_loss(self, key: Array, n: int) -> losses.Ising:
        if len(self.theta_star) > MAX_EXACT_NODES:
            states, probabilities = self.sample(key, self.pool), None
        else:
            states, probabilities = _enumerated(self._theta())
        loss = losses.Ising(states, self.method, penalize_diagonal=True, weights=probabilities)
        return loss._replace(n=n)

    def draw(self, key: Array, expected: losses.Loss) -> losses.Ising:
        assert isinstance(expected, losses.Ising)
        assert expected.n is not None
        n, states, weights = expected.n, expected.spins, None
        if n > _SAMPLES_PER_COUNT * len(states):
            weights = multinomial(key, n, expected.weights)
        else:
            states = jax.random.choice(key, states, (n,), p=expected.weights)
        loss = losses.Ising(states, expected.method, penalize_diagonal=True, weights=weights)
        return loss._replace(n=n)

    def trial_size(self, expected: losses.Loss) -> int:
        assert isinstance(expected, losses.Ising)
        assert expected.n is not None
        states, d = expected.spins.shape
        return max(states, d * min(expected.n, _SAMPLES_PER_COUNT * states))

    def noise(self, expected: losses.Loss) -> Noise:
        return Bounded(2.0)

    def _theta(self) -> Array:
        return jnp.asarray(self.theta_star, float_dtype(self.theta_star))


def _enumerated(theta: Array) -> tuple[Array, Array]:
    """Every state, and its probability."""
    states = jnp.asarray(all_states(len(theta)), theta.dtype)
    energies = jnp.sum(states * (matmul(states, jnp.triu(theta, 1)) + jnp.diagonal(theta)), axis=1)
    return states, jax.nn.softmax(energies)


@partial(jax.jit, static_argnames=("n", "sweeps"))
def _gibbs(key: Array, theta: Array, n: int, sweeps: int) -> Array:
    """The last states of n independent chains, each from a uniform start."""
    d, fields = len(theta), jnp.diagonal(theta)
    couplings = theta - jnp.diag(fields)

    def sweep(spins: Array, key: Array) -> tuple[Array, None]:
        # A spin is 1 with probability sigmoid(2m), which is when m exceeds half a logistic draw.
        thresholds = jax.random.logistic(key, (d, n), theta.dtype) / 2

        def update(i: Array, spins: Array) -> Array:
            up = matmul(couplings[i], spins) + fields[i] > thresholds[i]
            return spins.at[i].set(jnp.where(up, 1, -1))

        return lax.fori_loop(0, d, update, spins), None

    keys = jax.random.split(key, sweeps + 1)
    return lax.scan(sweep, jax.random.rademacher(keys[0], (d, n), theta.dtype), keys[1:])[0].T
