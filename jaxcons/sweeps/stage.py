"""The trials at one sample size: what stays fixed between them, and what each one measures."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import theory
from jaxcons.arrays import machine_eps, ratio
from jaxcons.control import when
from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.populations import Population
from jaxcons.pytree import Node, static
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import enforce, positive
from jaxcons.solvers import Solution
from jaxcons.solvers.program import solve_compiled
from jaxcons.solvers.solve import as_settings
from jaxcons.sweeps.certified import CERTIFIED, SharedIntervals, certifies_signs
from jaxcons.sweeps.settings import Settings
from jaxcons.theory.rates import scale_of

_LEAST_ROUNDINGS = 8


class Stage(Node):
    """All that the trials at one n share. Its results have the names of `SweepResult`."""

    population: Population
    expected: Loss
    regularizer: Regularizer
    key: Array
    eps: Any
    alphas: Any
    lams: Any
    solve_options: dict[str, Any]
    solver: str = static()
    growth: theory.growth.Growth | None = None
    intervals: SharedIntervals | None = None

    @classmethod
    def of(cls, settings: Settings, n: int) -> tuple[Self, Noise]:
        """The stage at n, and what is assumed of the noise in its draws."""
        whole, regularizer = settings.at(n)
        design_key, key = jax.random.split(jax.random.fold_in(jax.random.key(settings.seed), n))
        # A rate or a noise model of the user's is about all n samples.
        usual = settings.rate is theory.rate and settings.noise is None
        if usual and (reduced := whole.reduced(design_key, n)):
            whole, full = reduced
        else:
            full = whole.expected_loss(design_key, n)
            reduced = whole.reduce(full)
        assumed = whole.noise(full) if settings.noise is None else settings.noise
        eps = float(settings.rate(full, regularizer, assumed, settings.delta))
        enforce(positive("the rate", np.asarray(eps)))

        (population, expected), grid = reduced, settings.grid
        alphas, lams = (grid, grid * eps) if settings.swept == "alphas" else (grid / eps, grid)
        options = {"solver": "batched", **settings.solve_options}
        solver = options.pop("solver")
        growth = _growth(expected, population.theta_star) if grid.size else None
        stage = cls(
            population, expected, regularizer, key, eps, alphas, lams, options, solver, growth
        )
        if expected.start().dtype == jnp.float32 and grid.size:
            _require_resolution(stage.noise_to_signal(), n)
        return stage, population.noise(expected)

    @jax.jit
    def draw(self, index: Array | int) -> Loss:
        """The `L_n` of one trial."""
        return self.population.draw(jax.random.fold_in(self.key, index), self.expected)

    @jax.jit
    def deviation(self, loss: Loss) -> Array:
        return theory.deviation(loss, self.expected, self.regularizer)

    @jax.jit
    def noise_to_signal(self) -> Array:
        """ε over the null model's gradient: the share of θ* that the data leaves in doubt."""
        pull = self.expected.null_point().gradient
        return ratio(self.eps, scale_of(self.regularizer, self.expected).dual(pull), jnp.inf)

    def trial(self, index: Array) -> dict[str, Array]:
        """Draw one `L_n`, fit it at every λ, and measure the fits."""
        loss = self.draw(index)
        results = {"deviations": self.deviation(loss)}
        if self.lams.size:
            settings = as_settings(**self.solve_options)
            if settings.tol is None:  # The solver's error must not pass for the statistical one.
                settings = settings._replace(aim=self.noise_to_signal() / 10)
            fits, _ = solve_compiled(self.solver, loss, self.regularizer, self.lams, settings)
            results |= jax.vmap(partial(self._measure, loss))(fits, self.alphas)
        if self.intervals is not None:
            results[CERTIFIED] = certifies_signs(*self.intervals.around(loss), self.theta_star)
        return results

    @jax.jit
    def bounds(self, alpha: Array, gap: Array) -> theory.Bounds:
        """What Theorems 1 to 3 promise."""
        truth = self.expected, self.regularizer, self.theta_star
        return theory.bounds(*truth, self.eps, alpha, gap, b=self.growth)

    @property
    def trial_size(self) -> int:
        path = self.lams.size * np.size(self.population.theta_star)
        # A step holds about eight arrays like θ, and a path one for each λ.
        return max(self.population.trial_size(self.expected), path // 8)

    @property
    def theta_star(self) -> Array:
        return jnp.asarray(self.population.theta_star, self.expected.start().dtype)

    def _measure(self, loss: Loss, fit: Solution, alpha: Array) -> dict[str, Array]:
        def above_truth() -> Array:
            ours, truth = (
                loss.evaluate(x).value + self.regularizer.times(fit.lam, x)
                for x in (fit.params, self.theta_star)
            )
            return jnp.maximum(ours - truth, 0)

        def has_true_signs(params: Array) -> Array:
            return jnp.all(jnp.sign(params) == jnp.sign(self.theta_star))

        # The theorems need only that the objective is within ξ of that at θ*.
        gap = when(fit.gap == jnp.inf, above_truth, fit.gap)
        tau = self.bounds(alpha, gap).error
        ours, least = (self.expected.evaluate(x).value for x in (fit.params, self.theta_star))
        return {
            "excess_loss": ours - least,
            "error": jnp.abs(fit.params - self.theta_star).max(),
            "signs_recovered": has_true_signs(theory.threshold(fit.params, tau)),
            "plain_signs_recovered": has_true_signs(fit.params),
            "gap": gap,
            "converged": fit.converged,
        }


_growth = jax.jit(theory.growth.of)


def _require_resolution(noise_to_signal: Array, n: int) -> None:
    if noise_to_signal < _LEAST_ROUNDINGS * machine_eps(noise_to_signal):
        raise ValueError(
            f"at n = {n} the noise is {noise_to_signal:.0e} of the signal, and float32 would "
            "measure its own rounding; set JAX_ENABLE_X64=1, and give θ* in float64"
        )
