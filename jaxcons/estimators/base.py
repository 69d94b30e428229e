"""What every estimator shares: nested parameters, the ways to choose λ, a lazy certificate."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, check_random_state

from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.pytree import Node
from jaxcons.regularizers import Regularizer
from jaxcons.regularizers.by_name import on_columns
from jaxcons.requirements import as_count, expect
from jaxcons.solvers import Solution, lambda_max, solve
from jaxcons.theory import Certificate, certify, fit
from jaxcons.tuning import CrossValidation, cross_validate, tune_alpha
from jaxcons.tuning.folds import is_count
from jaxcons.tuning.grid import lambda_range

_FULL_SPAN = 1e-4  # Of a grid of λ.
_STILL_FALLING = 1e-4  # The last step's share of all that the held-out loss has fallen.


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    """The base of the estimators. A subclass builds a loss, and reads its results off `_solve`.

    Each is a dataclass, whose constructor only stores its arguments, as scikit-learn asks.
    """

    standardize: bool = True
    cv: Any = 5
    lams: Any = 50
    rule: str = "min"
    tol: float | None = None
    max_steps: int | None = None
    random_state: Any = 0
    progress: bool | None = None

    #: What `lam` may be, beside a number.
    _rules: ClassVar[tuple[str, ...]] = ("cv", "gradient", "theory")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and if `deep` also a regularizer's own, such as `regularizer__k`."""
        params = super().get_params(deep)
        return params | dict(_nested(params)) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A regularizer is frozen, so `regularizer__k` replaces it by a new one."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        nested = {key: value for key, value in params.items() if "__" in key}
        if unknown := nested.keys() - (valid := self.get_params().keys()):
            raise ValueError(
                f"Invalid parameter {min(unknown)!r} for estimator {self}. "
                f"Valid parameters are: {sorted(valid)}."
            )
        return super().set_params(**_changed(self.get_params(deep=False), nested))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_")

    def _forget(self) -> None:
        """Drop the last fit, so that none of it outlives one that fails or has another `lam`."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)

    def _penalty(self, default: Regularizer) -> Regularizer:
        regularizer = default if self.regularizer is None else self.regularizer
        expect(regularizer, Regularizer, "regularizer", "regularizers.L1()")
        return on_columns(regularizer, names) if (names := self._names()) else regularizer

    def _names(self) -> tuple[str, ...] | None:
        return tuple(getattr(self, "feature_names_in_", ())) or None

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _limits(self) -> dict[str, Any]:
        """The options of `solve` that were given."""
        options = {"tol": self.tol, "max_steps": self.max_steps}
        return {name: value for name, value in options.items() if value is not None}

    def _solve(
        self,
        loss: Loss,
        regularizer: Regularizer,
        folds: Any,
        groups: Any = None,
        *,
        refit: bool = False,
        **for_rate: Any,
    ) -> Solution:
        """Fit at the λ that `lam` asks for. It sets `lam_`, and `cv_` or `tuned_`."""
        limits, seed = self._limits(), self._seed()
        if self.lam == "cv" and not is_count(folds):
            folds = check_cv(folds)  # A generator must last for a second grid.
        tuning = {"folds": folds, "groups": groups, "seed": seed, "progress": self.progress}
        if isinstance(self.lam, str) and self.lam not in self._rules:
            raise ValueError(f"lam must be a number or one of {self._rules}, not {self.lam!r}")
        if self.lam == "cv":
            self.cv_ = _on_host(self._cross_validate(loss, regularizer, **tuning, **limits))
            self.lam_ = self.cv_.lam
            return self.cv_.solution
        if self.lam == "gradient":
            self.tuned_ = _on_host(tune_alpha(loss, regularizer, **for_rate, **tuning, **limits))
            self.lam_ = self.tuned_.lam
            return self.tuned_.solution

        if self.lam in ("theory", "sqrt"):
            method = "sqrt" if self.lam == "sqrt" else "tightest"
            options: dict[str, Any] = {"refit": refit, "method": method, "seed": seed}
            fitted = fit(loss, regularizer, standardize=False, **options, **for_rate, **limits)
            solution, self.lam_ = fitted.solution, float(fitted.lam)
        else:
            solution, self.lam_ = solve(loss, regularizer, self.lam, **limits), float(self.lam)
        solution = jax.device_get(solution)
        _warn_if_null(loss, regularizer, solution, self.lam_)
        return solution

    def _cross_validate(
        self, loss: Loss, regularizer: Regularizer, **options: Any
    ) -> CrossValidation:
        grids = [self.lams]
        if isinstance(self.lams, Integral):
            count, (top, last) = as_count(self.lams, "lams", 2), lambda_range(loss, regularizer)
            grids = [np.geomspace(top, span * top, count) for span in self._spans(last / top)]
        for lams in grids:
            found = cross_validate(loss, regularizer, lams, rule=self.rule, **options)
            if len(grids) == 1 or found.lam_min > found.lams[-1] or _has_levelled(found):
                break
        return found

    def _spans(self, usual: float) -> tuple[float, ...]:
        """How far down each grid of λ goes. The next is tried if one's last value is its best."""
        # The usual grid for wide data is short, and would leave a strong signal shrunk too much.
        # Longer ones yet are for an elastic net of a y in large units, or for unlike columns.
        return usual, *(span for span in _FULL_SPAN ** np.arange(1, 5) if usual > 2 * span)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Certified(Estimator):
    """An estimator that certifies its fit when it is first asked to."""

    delta: float = 0.05
    noise: Noise | None = None

    @property
    def certificate_(self) -> Certificate:
        """Intervals for the true parameters, their signs, and a bound on the excess loss."""
        check_is_fitted(self)
        return self._claim.certificate

    def _for_rate(self) -> dict[str, Any]:
        return {"delta": self.delta, "noise": self.noise}

    def __dir__(self) -> list[str]:
        # A notebook reads all that `dir` lists in order to draw an estimator.
        names = (name for name in object.__dir__(self) if name != "certificate_")
        return [name for name in names if hasattr(self, name)]


@dataclasses.dataclass
class Claim:
    """The arguments of `certify`, in NumPy: unpickling would narrow JAX's float64 to float32."""

    loss: Callable[[], Loss]
    regularizer: Regularizer
    solution: Solution
    names: tuple[tuple[str, ...] | None, ...]
    options: dict[str, Any]

    @cached_property
    def certificate(self) -> Certificate:
        with jax.enable_x64(True):
            loss = self.loss()._replace(names=self.names)
            return certify(loss, self.regularizer, jax.device_put(self.solution), **self.options)


def in_units(regularizer: Regularizer, factors: Any) -> Regularizer:
    """R for `θ / factors`. A penalty sees the standardized θ, and a constraint the user's."""
    rescales = regularizer.constrained and np.any(factors != 1)
    return jax.device_get(regularizer.in_units(factors)) if rescales else regularizer


def _warn_if_null(loss: Loss, regularizer: Regularizer, solution: Solution, lam: float) -> None:
    """An empty fit looks like a fault. The diagonal of a graph does not count."""
    if not solution.converged or solution.params[np.asarray(loss.start()) == 0].any():
        return
    message = f"every coefficient is zero at λ = {lam:.4g}; take a smaller lam, or lam='cv'"
    with contextlib.suppress(ValueError):  # Not every regularizer has one.
        message += f". Here lambda_max is {lambda_max(loss, regularizer):.4g}"
    warnings.warn(message, stacklevel=4)


def _has_levelled(found: CrossValidation) -> bool:
    """Whether a full grid ends where a smaller λ would gain next to nothing."""
    last_gain, whole_gain = found.mean[[-2, 0]] - found.mean[-1]
    is_full = found.lams[-1] < 2 * _FULL_SPAN * found.lams[0]
    return is_full and last_gain <= _STILL_FALLING * whole_gain


def _on_host(result: Any) -> Any:
    return dataclasses.replace(result, solution=jax.device_get(result.solution))


def _nested(params: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """`name__argument` and its value, at every depth."""
    for name, node in params.items():
        if isinstance(node, Node):
            own = {f"{name}__{key}": value for key, value in node._arguments().items()}
            yield from own.items()
            yield from _nested(own)


def _changed(params: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The new value of each parameter that `name` or `name__argument` changes."""
    changed = {key: value for key, value in changes.items() if "__" not in key}
    for name, node in (params | changed).items():
        prefix = f"{name}__"
        if own := {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}:
            changed[name] = node._rebuilt(**_changed(node._arguments(), own))
    return changed
