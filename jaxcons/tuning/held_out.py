"""The criterion of tuning: the held-out loss of the fits, as a function of hyperparameters."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner
from jaxcons.losses import Loss
from jaxcons.pytree import Node, as_pytree, fingerprint, static
from jaxcons.regularizers import Regularizer
from jaxcons.solvers import Solution
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.program import Settings, solve_compiled
from jaxcons.solvers.restart import Restart
from jaxcons.solvers.solve import as_settings, check_options
from jaxcons.tuning.folds import Folds

#: A fold's fit only has to rank hyperparameters, and so needs far fewer digits than the last fit.
_FOLD_TOL = 1e-4
#: And its slope only has to point the way.
_SUPPORT_TOL = {"float32": 1e-5, "float64": 1e-6}
_ROUGH_TOL = 0.05
#: Newton's steps gain ever less, so a slight gain ends a search's fit: with a slope, and without.
_LEAST_GAINS = 1e-4, 3e-3


class FoldFits(NamedTuple):
    """What one evaluation leaves for the next, fold by fold."""

    params: Array
    status: Array
    restart: Restart | None

    def onward(
        self, loss: Loss, regularizer: Regularizer, lams: Array, settings: Settings
    ) -> tuple[Solution, "FoldFits"]:
        """One fold's next fit, or its next path by falling λ, and what that leaves."""
        start = settings._replace(init=self.params, restart=self.restart)
        solution, restart = solve_compiled("auto", loss, regularizer, lams, start)
        last = -1 if lams.ndim else ...
        return solution, FoldFits(solution.params[last], solution.status[last], restart)


class HeldOutLoss(Node):
    """`params ↦ Σₖ shareₖ · (loss on fold k of the fit without it)`, which JAX can differentiate.

    Args:
        loss: with all of the data.
        penalty: a function from the hyperparameters to `(regularizer, lam)`.
        folds: as for `cross_validate`, and so are the other options.

    >>> loss = losses.GLM([[1.0]], [2.0])
    >>> criterion = jc.HeldOutLoss(loss, lambda lam: (reg.L1(), lam), validation=loss)
    >>> print(*(f"{x:.3f}" for x in jax.value_and_grad(criterion)(0.5)))
    0.125 0.500
    """

    folds: Folds
    penalty: Callable[[Any], tuple[Regularizer, Any]]
    options: dict[str, Any]
    top: Array | float | None = None  #: See `roughly_below`.
    version: str = static(default="")  #: See `up_to_date`.

    def __init__(
        self,
        loss: Loss,
        penalty: Callable[[Any], tuple[Regularizer, Any]],
        folds: Any = 5,
        *,
        validation: Loss | None = None,
        groups: Any = None,
        seed: int = 0,
        **solve_options: Any,
    ) -> None:
        self._assign(
            folds=Folds.of(loss, folds, validation, groups, seed),
            penalty=as_pytree(penalty, "penalty"),
            options=fold_options(solve_options),
        )

    def __call__(self, params: Any) -> Array:
        """The criterion, from cold starts."""
        return _warm(self.up_to_date(params), params, self.cold())[0]

    def up_to_date(self, params: Any) -> Self:
        """A copy that compiles anew if a variable that `penalty` reads has changed."""
        return self._replace(version=fingerprint(self.penalty_at, params))

    def roughly_below(self, top: float) -> Self:
        """With looser fits, for a search that comes down from a λ at which they are all null."""
        return self._replace(top=top)

    def cold(self) -> FoldFits:
        """A start for the first evaluation."""
        return unfitted(self.folds)

    def warm(self, params: Any, start: FoldFits, for_slope: Any = True) -> tuple[Array, FoldFits]:
        """The criterion and its fits, starting from those of other hyperparameters."""
        regularizer, lam = self.penalty_at(params)
        check_pair(self.folds.loss, regularizer)
        settings = self._settings(lam, for_slope)

        def fit(loss: Loss, score: Callable[[Solution], Array], lam: Array, last: FoldFits) -> Any:
            solution, following = last.onward(loss, regularizer, lam, settings)
            return score(solution), following

        lams = jnp.broadcast_to(jnp.asarray(lam), self.folds.shares.shape)
        scores, fits = self.folds.map(fit, lams, start)
        return inner(self.folds.shares, scores), fits

    def penalty_at(self, params: Any) -> tuple[Regularizer, Any]:
        """The regularizer and λ for these hyperparameters."""
        found = self.penalty(params)
        if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[0], Regularizer)):
            raise ValueError(f"penalty must return (regularizer, lam), not {found!r:.60}")
        return found

    def _settings(self, lam: Any, for_slope: Any) -> Settings:
        settings = as_settings(**self.options)
        support_tol = _SUPPORT_TOL[self.folds.shares.dtype.name]
        if self.top is not None:
            # Halving λ leaves a residual in proportion to λ, of which a fit need remove only most.
            rough = _ROUGH_TOL * jnp.minimum(lax.stop_gradient(lam).min() / self.top, 1)
            tol = jnp.where(for_slope, _FOLD_TOL, jnp.maximum(_FOLD_TOL, rough))
            settings = settings._replace(tol=tol, least_gain=jnp.where(for_slope, *_LEAST_GAINS))
            support_tol = _FOLD_TOL
        return settings._replace(support_tol=jnp.where(for_slope, support_tol, 1.0))


_warm = jax.jit(HeldOutLoss.warm)


@jax.jit
def unfitted(folds: Folds) -> FoldFits:
    """What the folds' first fits start from."""
    # With no design to pass over, a restart would save little and hold several copies of θ.
    restart = Restart.of if folds.loss.has_columns else lambda loss: None
    fixed = lax.stop_gradient(folds)
    return fixed.map(lambda loss, _: FoldFits(loss.start(), jnp.int32(0), restart(loss)))


def fold_options(solve_options: dict[str, Any]) -> dict[str, Any]:
    """The options of `solve` for the folds' fits."""
    check_options(solve_options)
    return {"tol": _FOLD_TOL, **solve_options}
