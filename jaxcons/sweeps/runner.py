"""Run a sweep: compiled chunks of trials, with the bookkeeping on the host between them."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxcons import theory
from jaxcons.inputs import as_numeric, as_parameter, as_scalar
from jaxcons.memory import limited_to
from jaxcons.noise import Noise
from jaxcons.populations import Population
from jaxcons.progress import progress_bar
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import (
    Requirement,
    as_count,
    enforce,
    expect,
    nonnegative,
    positive,
    probability,
)
from jaxcons.solvers import ConvergenceWarning
from jaxcons.solvers.solve import check_options
from jaxcons.sweeps.certified import Certifier
from jaxcons.sweeps.checkpoint import Checkpoint
from jaxcons.sweeps.chunks import chunks
from jaxcons.sweeps.result import SweepResult
from jaxcons.sweeps.settings import Settings
from jaxcons.sweeps.stage import Stage
from jaxcons.sweeps.tally import Tally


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
    certified: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    memory_limit: float | None = None,
    mesh: Mesh | None = None,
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
        certified: how many trials at each n get a certificate. By default all do for least
            squares with n ≥ p, and otherwise 20; none do if nothing is fitted.
        checkpoint: a file that keeps the trials as they finish, and from which a call with the
            same settings goes on. In the end it holds the result.
        memory_limit: in bytes, for the result, the design and the trials under way.
        mesh: devices to share the trials among. They may be on several hosts.
        progress: whether to show a bar; by default, in a terminal or a notebook.
        **solve_options: `tol`, `max_steps` or `solver`, as for `solve`.

    >>> population = populations.GLM([1.0, 0.0, 0.0], families.Gaussian())
    >>> result = jc.sweep(population, reg.L1(), ns=[100, 400], alphas=[1, 2], trials=200)
    >>> result.error.shape, result.check().ok
    ((2, 2, 200), True)
    """
    if alphas is not None and lams is not None:
        raise ValueError("give alphas or lams, not both")
    check_options(solve_options, "solver")
    ns, seed = np.atleast_1d(_counts(ns, "ns")), as_count(seed, "seed", 0)
    enforce(Requirement("ns", "be below 2**32", ns, ns < 2**32))  # A key takes no more of n.
    ns, trials = ns.astype(int), int(_counts(as_scalar(trials, "trials"), "trials"))
    swept, given = ("alphas", alphas) if lams is None else ("lams", lams)
    grid = np.ravel(as_parameter([] if given is None else given, swept))
    enforce(nonnegative(swept, grid), probability("delta", as_scalar(delta, "delta")))
    if certified is not None or not grid.size:
        certified = as_count(0 if certified is None else certified, "certified", 0)
    if mesh is not None:
        expect(mesh, Mesh, "mesh", 'jax.make_mesh((jax.device_count(),), ("trials",))')
    study = ns, swept, grid, trials, certified, float(delta), seed, noise, rate, solve_options
    settings = Settings(population, regularizer, *study)

    tally = Tally(settings, memory_limit)
    file = Checkpoint(checkpoint, settings, tally, mesh)
    total, initial = len(ns) * trials, int(tally.done.sum())

    def stage_at(n: int) -> tuple[Stage, Noise]:
        with limited_to(tally.room):
            return Stage.of(settings, n)

    with file, progress_bar(total, "trial", file.writes and progress, initial=initial) as bar:
        # A sweep that must fail should do so at once. The least n is cheap to try beforehand, and
        # the largest, which may not fit, runs first, after any that a checkpoint has begun.
        if len(ns) > 1:
            stage_at(ns.min().item())
        for row in np.lexsort((-ns, tally.done == 0)).tolist():
            stage, assumed = stage_at(n := ns[row].item())
            if tally.done[row] and not tally.came_from(row, stage):
                raise file.refusal(f"design, sampler or rate at n = {n}")
            if tally.done[row] == trials:
                continue
            certifier = Certifier(stage.draw, stage.theta_star, assumed, delta, certified)
            stage = stage._replace(intervals=certifier.shared)
            for first, chunk in chunks(stage, int(tally.done[row]), trials, mesh, tally.room):
                tally.add(row, stage, certifier.complete(first, chunk))
                bar.update(len(chunk["deviations"]))
                file.save(if_due=True)

    result = tally.result()
    if unconverged := result.converged.size - np.count_nonzero(result.converged):
        warnings.warn(
            f"{unconverged} of {result.converged.size} fits did not converge, and "
            "are left out of the summaries; raise max_steps, loosen tol or use float64",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


def _counts(values: Any, name: str) -> np.ndarray:
    counts = np.asarray(as_numeric(values, name))
    if counts.size == 0 or counts.ndim > 1:
        raise ValueError(f"{name} must hold one or more whole numbers, not shape {counts.shape}")
    enforce(positive(name, counts))
    enforce(Requirement(name, "be whole numbers", counts, counts % 1 == 0))
    return counts
