"""The peers' side of `benchmarks.tuning`, each timed in a process of its own."""

import copy
import json
import pickle
import sys
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import penalties as pen
from benchmarks.peers import peers_for
from benchmarks.race import TOLERANCES, time_again
from benchmarks.task import Regression, logistic_cost

ACCURACY = 0.01  # Of each held-out loss, and of a derivative.


@dataclass
class Validation:
    """A task, its folds, and what an accurate answer is."""

    task: Regression
    splits: list[tuple[np.ndarray, np.ndarray]]
    reference: np.ndarray | None = None
    loosest: float = np.inf  #: The tolerance to start from, once that is known.

    def part(self, chosen: np.ndarray | slice, lams: np.ndarray) -> Regression:
        part = replace(self.task, X=self.task.X[chosen], y=self.task.y[chosen])
        part.lams = lams
        return part

    def parts(self) -> Iterator[tuple[Regression, Regression]]:
        for train, test in self.splits:
            yield self.part(train, self.task.lams), self.part(test, self.task.lams)


def best_time(call: Callable[[], object]) -> float:
    call()
    return time_again(call, timeit.timeit(call, number=1), lengthy=True)


def loosest_accurate(
    answer: Callable[[float], np.ndarray], job: Validation, limit: float = np.inf
) -> dict[str, Any]:
    """The time at the loosest tolerance whose answer is accurate, or else at the last one tried."""
    answer(TOLERANCES[0])
    reference = job.reference
    for tol in (tol for tol in TOLERANCES[2:] if tol <= job.loosest):
        start = timeit.default_timer()
        found = answer(tol)
        seconds = timeit.default_timer() - start
        if found.shape == reference.shape and np.allclose(found, reference, ACCURACY, 0):
            seconds = time_again(partial(answer, tol), seconds, lengthy=True)
            return {"seconds": seconds, "tol": tol, "accurate": True}
        if seconds > limit:
            break
    return {"seconds": seconds, "tol": tol, "accurate": False}


def cv_peers(task: Regression) -> list[str]:
    """Those that have a path for this loss."""
    return [
        "adelie-2-threads",
        "adelie",
        "celer",
        *([] if task.logistic else ["scikit-learn", "skglm"]),
    ]


def cross_validate(job: Validation, name: str, tol: float) -> np.ndarray:
    """The mean held-out loss for each λ. It also makes the last fit, as their own functions do."""
    peer, total = peers_for(job.task)[name], 0
    for train, test in job.parts():
        eta = peer(train)(tol) @ test.X.T
        if len(eta) < len(train.lams):
            return np.zeros(0)
        total += (logistic_cost(eta, test.y) if test.logistic else (eta - test.y) ** 2 / 2).sum(1)
    peer(job.part(slice(None), job.task.lams[[np.argmin(total)]]))(tol)
    return total / len(job.task.y)


def jaxopt_derivative(job: Validation) -> Callable[[float], np.ndarray]:
    import jax
    import jax.numpy as jnp
    from jaxopt import ProximalGradient, prox

    jax.config.update("jax_enable_x64", True)
    task, size, shrink = job.task, 1, prox.prox_lasso
    if isinstance(task.penalty, pen.Group):
        size, shrink = task.penalty.sizes[0], jax.vmap(prox.prox_group_lasso, (0, None, None))

    def loss(params: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        eta = X @ params.ravel()
        return jnp.mean(jax.nn.softplus(eta) - y * eta if task.logistic else (eta - y) ** 2 / 2)

    @jax.jit
    @jax.value_and_grad
    def held_out(lam: float, train: tuple, test: tuple, tol: float) -> jax.Array:
        solver = ProximalGradient(loss, shrink, tol=jax.lax.stop_gradient(tol), maxiter=100_000)
        return loss(
            solver.run(jnp.zeros(task.X.shape[1]).reshape(-1, size), lam, *train).params, *test
        )

    train, test = ((jnp.asarray(part.X), jnp.asarray(part.y)) for part in next(job.parts()))
    return lambda tol: np.array(held_out(task.lams.item(), train, test, tol))


def main(folder: str, contender: str, limit: str) -> None:
    warnings.simplefilter("ignore")
    job = copy.deepcopy(pickle.loads(Path(folder, "job.pickle").read_bytes()))
    answer = (
        jaxopt_derivative(job) if contender == "jaxopt" else partial(cross_validate, job, contender)
    )
    Path(folder, "answer.json").write_text(json.dumps(loosest_accurate(answer, job, float(limit))))


if __name__ == "__main__":
    main(*sys.argv[1:])
