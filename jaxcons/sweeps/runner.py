"""Run the trials of a sweep: compiled chunks, with the bookkeeping on the host between them."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import theory
from jaxcons.arrays import as_numeric, as_parameter, as_scalar, on_cpu
from jaxcons.control import when
from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.populations import Population
from jaxcons.pytree import Node
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import Requirement, enforce, expect, nonnegative, positive, probability
from jaxcons.solvers import ConvergenceWarning, solve
from jaxcons.sweeps.result import SweepResult

# How many numbers one per-sample array may hold across a chunk's trials and values of λ.
_ENTRIES_ON_CPU, _ENTRIES_ON_ACCELERATOR = 2**18, 2**24


class _Fits(NamedTuple):
    """What is kept of each fit; the names are those of `SweepResult`."""

    excess_loss: Any
    error: Any
    signs_recovered: Any
    plain_signs_recovered: Any
    gap: Any
    converged: Any


def sweep(
    population: Population | Callable[[int], Population],
    regularizer: Regularizer | Callable[[int], Regularizer],
    ns: Any,
    alphas: Any = None,
    *,
    lams: Any = None,
    trials: int = 1000,
    delta: float = 0.05,
    seed: int = 0,
    noise: Noise | None = None,
    rate: Callable[..., Any] = theory.rate,
    progress: bool | None = None,
    **solve_options: Any,
) -> SweepResult:
    """Measure the deviation, and fit at each `λ = α ε(n, δ)`, in many trials for each n.

    The design is drawn once per n and the noise once per trial. A trial's draw depends only
    on the seed, n and its index.

    Args:
        population: the truth, and how data is drawn; or a function that gives it for each n.
        regularizer: R, or a function that gives it for each n.
        ns: the sample sizes.
        alphas: the values of α. With neither these nor `lams`, only ε is measured.
        lams: fixed values of λ, instead of `alphas`.
        trials: the number of draws for each n.
        delta: δ.
        seed: fixes the designs and the noise.
        noise: what the rate assumes; by default, what is true of the population.
        rate: the rate under test, called as `rate(expected_loss, regularizer, noise, delta)`.
        progress: whether to show a bar; by default, in a terminal or a notebook.
        **solve_options: `tol`, `max_steps` or `solver`, as for `solve`.

    >>> population = populations.GLM([1.0, 0.0, 0.0], families.Gaussian())
    >>> result = jc.sweep(population, reg.L1(), ns=[100, 400], alphas=[1, 2], trials=200)
    >>> result.error.shape, result.check().ok
    ((2, 2, 200), True)
    """
    from tqdm.auto import tqdm

    if alphas is not None and lams is not None:
        raise ValueError("give alphas or lams, not both")
    if unknown := solve_options.keys() - {"tol", "max_steps", "solver"}:
        raise TypeError(f"sweep() got unexpected keyword arguments {sorted(unknown)}")
    ns = np.atleast_1d(_counts(ns, "ns"))
    trials = _counts(as_scalar(trials, "trials"), "trials").item()
    name, given = ("alphas", alphas) if lams is None else ("lams", lams)
    grid = np.ravel(as_parameter([] if given is None else given, name))
    enforce(nonnegative(name, grid), probability("delta", as_scalar(delta, "delta")))
    is_seed = isinstance(seed, int | np.integer) and 0 <= seed < 2**32
    enforce(Requirement("seed", "be a whole number below 2**32", seed, is_seed))
    for option in ("tol", "max_steps"):
        if solve_options.get(option) is not None:
            enforce(nonnegative(option, as_scalar(solve_options[option], option)))
    # Trials share the design, so whole-problem steps become matrix products.
    solver = solve_options.pop("solver", "proximal_gradient")

    def run(n: int, population: Any, regularizer: Any, bar: Any) -> dict[str, Any]:
        expect(population, Population, "population", "populations.GLM(theta_star)")
        design_key, noise_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), n))
        expected = population.expected_loss(design_key, n)
        assumed = population.noise(expected) if noise is None else noise
        eps = float(rate(expected, regularizer, assumed, delta))
        enforce(positive("the rate", np.asarray(eps)))
        alpha_row, lam_row = (grid, grid * eps) if lams is None else (grid / eps, grid)

        source, expected = population.reduce(expected)
        chunks, size = [], _chunk_size(expected, trials, len(grid))
        for first in range(0, trials, size):
            indices = np.arange(first, first + size, dtype=np.uint32)
            cell = (source, expected, regularizer, eps, alpha_row, lam_row)
            chunks.append(
                jax.device_get(_run_chunk(*cell, noise_key, indices, solver, solve_options))
            )
            bar.update(min(size, trials - first))
        deviations, fits = jax.tree.map(lambda *parts: np.concatenate(parts)[:trials].T, *chunks)

        worst_gap = np.max(fits.gap, axis=1, where=fits.converged, initial=0)
        promised = _bounds(expected, regularizer, source.theta_star, eps, alpha_row, worst_gap)
        return {
            "alphas": alpha_row,
            "lams": lam_row,
            "eps_theory": eps,
            "deviations": deviations,
            "deviations_exact": expected.linear_deviation,
            "loss_bound": promised.loss,
            "error_bound": promised.error,
            "signs_guaranteed": promised.signs,
            **fits._asdict(),
        }

    quiet = None if progress is None else not progress
    with tqdm(total=len(ns) * trials, unit="trial", disable=quiet) as bar:
        rows = [run(n, _at(n, population), _at(n, regularizer), bar) for n in ns.tolist()]
    stacked = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    result = SweepResult(ns=ns, delta=float(delta), seed=int(seed), swept=name, **stacked)
    if not result.converged.all():
        warnings.warn(
            f"{np.sum(~result.converged)} of {result.converged.size} fits did not converge, and "
            "are left out of the summaries; raise max_steps, loosen tol or use float64",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


def _at(n: int, given: Any) -> Any:
    """What was given, or its value at n if it is a function."""
    return given(n) if callable(given) and not isinstance(given, Node | type) else given


_bounds = jax.jit(theory.bounds)


@partial(jax.jit, static_argnames="solver")
def _run_chunk(
    population: Population,
    expected: Loss,
    regularizer: Regularizer,
    eps: Array,
    alphas: Array,
    lams: Array,
    key: Array,
    indices: Array,
    solver: str,
    solve_options: dict[str, Any],
) -> tuple[Array, _Fits]:
    theta_star = jnp.asarray(population.theta_star, expected.start().dtype)
    least_loss = expected.evaluate(theta_star).value

    def has_true_signs(params: Array) -> Array:
        return jnp.all(jnp.sign(params) == jnp.sign(theta_star))

    def fit(loss: Loss, alpha: Array, lam: Array) -> _Fits:
        solution = solve(loss, regularizer, lam, solver=solver, **solve_options)

        def above_truth() -> Array:
            ours, truth = (
                loss.evaluate(x).value + regularizer.times(lam, x)
                for x in (solution.params, theta_star)
            )
            return jnp.maximum(ours - truth, 0)

        # The theorems need only that the objective is within ξ of that at θ*.
        gap = when(solution.gap == jnp.inf, above_truth, solution.gap)
        tau = theory.bounds(expected, regularizer, theta_star, eps, alpha, gap).error
        return _Fits(
            excess_loss=expected.evaluate(solution.params).value - least_loss,
            error=jnp.abs(solution.params - theta_star).max(),
            signs_recovered=has_true_signs(theory.threshold(solution.params, tau)),
            plain_signs_recovered=has_true_signs(solution.params),
            gap=gap,
            converged=solution.converged,
        )

    def trial(index: Array) -> tuple[Array, _Fits]:
        loss = population.draw(jax.random.fold_in(key, index), expected)
        deviation = theory.deviation(loss, expected, regularizer)
        if lams.size == 0:
            numbers, flags = jnp.zeros(0, deviation.dtype), jnp.zeros(0, bool)
            return deviation, _Fits(numbers, numbers, flags, flags, numbers, flags)
        return deviation, jax.vmap(partial(fit, loss))(alphas, lams)

    return jax.vmap(trial)(indices)


def _chunk_size(expected: Loss, trials: int, fits_per_trial: int) -> int:
    """The size of the fewest chunks within the limit; they are equal, so one compile serves."""
    limit = _ENTRIES_ON_CPU if on_cpu() else _ENTRIES_ON_ACCELERATOR
    sides = (max(np.shape(leaf), default=1) for leaf in jax.tree.leaves(expected))
    longest = max(*sides, math.prod(expected.params_shape), getattr(expected, "n", None) or 1)
    chunks = min(trials, -(-trials * max(fits_per_trial, 1) * longest // limit))
    return -(-trials // chunks)


def _counts(values: Any, name: str) -> np.ndarray:
    counts = np.asarray(as_numeric(values, name))
    if counts.size == 0 or counts.ndim > 1:
        raise ValueError(f"{name} must hold one or more whole numbers, not shape {counts.shape}")
    enforce(positive(name, counts))
    enforce(Requirement(name, "be whole numbers", counts, counts % 1 == 0))
    return counts.astype(int)
