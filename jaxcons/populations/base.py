"""What a sweep needs to know of the distribution that data comes from."""

from abc import ABC, abstractmethod

from jax import Array

from jaxcons.arrays import Numeric
from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.pytree import Node


class Population(Node, ABC):
    """The base of populations: the paper's D, with its θ* and its expected loss L.

    >>> population = populations.GLM([1.0, 0.0], families.Bernoulli())
    >>> expected = population.expected_loss(jax.random.key(0), n=100)
    >>> loss = population.draw(jax.random.key(1), expected)
    >>> bool(jc.deviation(loss, expected, reg.L1()) > 0)
    True
    """

    theta_star: Numeric

    @abstractmethod
    def expected_loss(self, key: Array, n: int) -> Loss:
        """L for n samples. The key draws what stays fixed between trials, such as the design."""

    @abstractmethod
    def draw(self, key: Array, expected: Loss) -> Loss:
        """One `L_n` whose expectation is `expected`."""

    @abstractmethod
    def noise(self, expected: Loss) -> Noise:
        """A tail bound that the draws obey."""

    def reduce(self, expected: Loss) -> tuple["Population", Loss]:
        """A cheaper population and its expected loss, whose draws of `L_n` have the same law."""
        return self, expected
