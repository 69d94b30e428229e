"""Random problems on awkward data: a fit is right, or says that it is not.

A setting fixes what JAX compiles, and a seed draws the data. `JAXCONS_SETTINGS=100` runs that many
random settings of each module with 100 seeds each, in place of the quick few.
"""

import os
import warnings
from collections import Counter
from typing import Protocol

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np

import jaxcons as jc

COUNT = int(os.environ.get("JAXCONS_SETTINGS", 0))
SEEDS = 100 if COUNT else 20
MAX_STEPS = 5000
SHARES = [0, 1e-4, 1e-2, 0.1, 0.1, 0.5, 2, 20]  #: λ, over the size of the gradient at the start.
REFUSALS = ("more than one value", "no finite precision", "infinite")


class Draw(Protocol):
    """One data set, and what is known of it without jaxcons."""

    data: tuple  #: The arguments of the setting's `loss`. The second is differentiated.
    share: float

    def twin(self, lam):
        """The data and λ of an equivalent problem, and the factor that turns its θ into ours."""

    def objective(self, lam, params, intercept): ...

    def minimize(self, lam):
        """cvxpy's θ, made feasible, and its intercept."""

    def unit(self, loss, null):
        """The size of the objective, of which a converged fit may miss a small share."""

    def blur(self, params, intercept):
        """How far rounding can move the objective of this fit."""


def random_settings(draw, quick):
    return [draw(np.random.default_rng(seed)) for seed in range(COUNT)] or quick


def generator(setting, seed):
    """A generator, and a coin that gives each flaw to a quarter of the data sets."""
    rng = np.random.default_rng([seed, *str(setting).encode()])
    return rng, lambda: rng.random() < 0.25


def awkward_columns(X, rng, sometimes):
    """X, perhaps with a duplicate or a constant column, large means, and units from 1e-8 to 1e8."""
    p = X.shape[1]
    if sometimes():
        X[:, -1] = X[:, 0]
    if sometimes():
        X[:, rng.integers(p)] = rng.choice([0, 0.1])
    if sometimes():
        X += rng.choice([0, 10, 1e3], p)
    if sometimes():
        X *= 10 ** rng.uniform(-8, 8, p if rng.integers(2) else 1)
    return X


def independent_objective(draw, lam):
    """The objective at cvxpy's fit; infinite if cvxpy gives up."""
    try:
        return np.nan_to_num(draw.objective(lam, *draw.minimize(lam)), nan=np.inf, posinf=np.inf)
    except (cp.SolverError, AttributeError, TypeError, ValueError):  # Or it leaves None.
        return np.inf


def check(setting, record_property):
    """Hold a fit to its gap, whether it is plain, under `jit` and `grad`, or a lane of `vmap`."""
    dtype, outcomes, faults = setting.dtype, Counter(), []

    def fit(lam, *data):
        return jc.solve(setting.loss(*data), setting.regularizer, lam, max_steps=MAX_STEPS)

    def size(*inputs):
        solution = fit(*inputs)
        return jnp.sum(jnp.tanh(solution.params)), solution

    jitted = jax.jit(jax.grad(size, (0, 2), has_aux=True))
    mapped, null_point = jax.jit(jax.vmap(fit)), jax.jit(lambda loss: loss.null_point())

    for seed in range(SEEDS):
        draw = setting.draw(seed)
        data = [x.astype(dtype) for x in draw.data]
        try:
            loss = setting.loss(*data)
        except ValueError as error:
            if not any(reason in str(error) for reason in REFUSALS):
                raise
            if jitted(np.ones((), dtype), *data)[1].converged:
                faults.append(f"{seed}: jit fits what a plain call refuses: {error}")
            outcomes["refused"] += 1
            continue
        null = null_point(loss)
        lam = np.asarray(draw.share * np.abs(null.gradient).max(), dtype)

        with warnings.catch_warnings(record=True, action="always") as caught:
            plain = fit(lam, *data)
        gradients, traced = jitted(lam, *data)
        other, other_lam, factor = draw.twin(lam)
        pairs = zip((lam, *data), (other_lam, *other), strict=True)
        lanes = mapped(*(np.stack(pair).astype(dtype) for pair in pairs))
        first, second = (jax.tree.map(lambda x, i=i: np.asarray(x)[i], lanes) for i in (0, 1))
        fits = {"plain": plain, "jit": traced, "vmap": first}
        fits["twin"] = second._replace(params=factor * second.params)

        found = {
            name: (np.asarray(x.params, float), np.asarray(x.intercept)) for name, x in fits.items()
        }
        values = {name: draw.objective(float(lam), *found[name]) for name in fits}
        independent = independent_objective(draw, float(lam))
        best, unit = min(independent, *values.values()), float(draw.unit(loss, null))
        for name, solution in fits.items():
            # cvxpy evaluates some penalties.
            slack = draw.blur(*found[name]) + 1e-8 * (abs(best) + lam) + 1e-12 * unit
            allowed = float(solution.gap)
            if solution.converged:
                allowed = min(allowed, {"float32": 1e-3, "float64": 1e-7}[dtype] * unit)
            if not values[name] - best <= allowed + slack:
                faults.append(f"{seed}: {name} is {values[name] - best:.3g} above; {solution!r}")
        if not all(np.isfinite(gradient).all() for gradient in gradients):
            faults.append(f"{seed}: a gradient is not finite; {traced!r}")
        if not plain.converged and jc.ConvergenceWarning not in [w.category for w in caught]:
            faults.append(f"{seed}: no warning for {plain!r}")
        endless = plain.status == jc.Status.NO_MINIMUM
        if endless and not setting.regularizer.free_at(lam, plain.params).any():
            faults.append(f"{seed}: a coercive penalty is said to leave no minimum; {plain!r}")
        outcomes[jc.Status(int(plain.status)).name] += 1
        # Some settings, such as separable classes with a free group, seldom have a minimum.
        infimum = best if endless and independent < np.inf else 0
        at_infimum = COUNT > 0 and abs(values["plain"] - infimum) <= 1e-3 * unit
        outcomes["solved"] += bool(plain.converged or at_infimum)
        outcomes["checked by cvxpy"] += bool(independent <= best + 1e-6 * unit)

    record_property("outcomes", dict(outcomes))
    assert faults == []
    assert outcomes["solved"] >= SEEDS / 2
    assert outcomes["checked by cvxpy"] >= SEEDS / 2
