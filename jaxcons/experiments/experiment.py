"""A named population with a named regularizer, at every n."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcons import regularizers as reg
from jaxcons.experiments.models import FEW_SAMPLES, LOSSES, MANY_SAMPLES
from jaxcons.experiments.penalties import FUNCTIONS, REGULARIZERS
from jaxcons.inputs import as_matrix
from jaxcons.populations import Population
from jaxcons.requirements import as_count, enforce, nonnegative
from jaxcons.sweeps import SweepResult, sweep


class Experiment:
    """What `jaxcons sweep` runs. The names, settings and defaults are those of its options.

    Args:
        loss: a name in `LOSSES`.
        regularizer: a name in `REGULARIZERS`; by default, one that suits the loss.
        ns: the sample sizes; by default, some that suit the loss.
        function: the name of an r, to penalize `r(‖θ‖)` in place of a norm.
        p_growth, q_growth: the size is as given at the least n, and grows like n to this power.
        **settings: those of the loss, the regularizer and the function, such as `p=`,
            `sparsity=` or `group_size=`. `p` and `q` may be functions of n, and `design` an array.

    >>> from jaxcons.experiments import Experiment
    >>> experiment = Experiment("multitask", "dirty", [100, 400], p=8, p_growth=0.5)
    >>> experiment.population(400).theta_star.shape
    (16, 4)
    """

    def __init__(
        self,
        loss: str = "gaussian",
        regularizer: str | None = None,
        ns: Sequence[int] | None = None,
        *,
        function: str | None = None,
        p_growth: float = 0.0,
        q_growth: float = 0.0,
        **settings: Any,
    ) -> None:
        self._model = named(LOSSES, loss, "loss")
        regularizer = regularizer or self._model.regularizer
        self._penalty = named(REGULARIZERS, regularizer, "regularizer")
        self._function = None if function is None else named(FUNCTIONS, function, "function")
        self._penalty_name = regularizer

        builders = (self._model.build, self._penalty.build, self._function)
        defaults = [settings_of(builder) if builder else {} for builder in builders]
        known = [name for names in defaults for name in names]
        if unknown := [name for name in settings if name not in known]:
            raise ValueError(
                f"{unknown[0]} does not apply to {loss} with {regularizer}, "
                f"whose settings are {', '.join(known)}"
            )
        design: Any = settings.get("design")
        self._X = as_matrix(design, "design", "(samples, features)") if np.ndim(design) else None
        if self._X is not None:
            settings = {"p": self._X.shape[1], **settings}
        self._of_loss, self._of_penalty, self._of_function = (
            {name: settings.get(name, default) for name, default in names.items()}
            for names in defaults
        )
        self._check_fit(loss, regularizer)

        self._growth = {"p": p_growth, "q": q_growth}
        for size, growth in self._growth.items():
            enforce(nonnegative(f"{size}_growth", np.asarray(growth)))
            if growth and self._of_loss.get(size) is None:
                raise ValueError(f"{size}_growth needs a {size}, and {loss} has none here")
        self.ns = self._default_ns() if ns is None else ns
        self.trials = self._model.trials

    def population(self, n: int) -> Population:
        """The truth, and how data is drawn, at this n."""
        sizes = {name: self._size(name, n) for name in self._growth if name in self._of_loss}
        settings = self._of_loss | sizes
        if self._X is not None:
            self._check_design(self._X.shape)
            settings["design"] = self._X[:, : sizes["p"]]
        return self._model.build(**settings)

    def regularizer(self, n: int) -> reg.Regularizer:
        """R at this n."""
        shape = np.shape(self.population(n).theta_star)
        penalty = self._penalty.build(shape, **self._of_penalty)
        if self._function is None:
            return penalty
        if not isinstance(penalty, reg.Norm):
            raise ValueError(f"a function applies to a norm, which {self._penalty_name} is not")
        return reg.OfNorm(penalty, self._function(**self._of_function))

    def sweep(self, alphas: Any = None, **options: Any) -> SweepResult:
        """`jc.sweep`, with any of its options.

        >>> from jaxcons.experiments import Experiment
        >>> Experiment("pac-bayes", ns=[100, 400]).sweep().check().ok
        True
        """
        options = {"trials": self.trials, **options}
        return sweep(self.population, self.regularizer, self.ns, alphas, **options)

    def _check_fit(self, loss: str, regularizer: str) -> None:
        kind = "matrix" if self._of_loss.get("q") is not None else self._model.kind
        if kind not in self._penalty.kinds:
            fitting = [name for name, penalty in REGULARIZERS.items() if kind in penalty.kinds]
            q_helps = "q" in self._of_loss and "matrix" in self._penalty.kinds
            hint = "; q would make it a matrix" if q_helps else ""
            raise ValueError(
                f"{regularizer} does not fit {loss}, whose parameter is a {kind}{hint}. "
                f"These do: {', '.join(fitting)}"
            )

    def _default_ns(self) -> Sequence[int]:
        ns = self._model.ns
        if ns == MANY_SAMPLES and self._of_loss.get("noise", "gaussian") != "gaussian":
            ns = FEW_SAMPLES  # Other noise is drawn sample by sample.
        if self._X is not None:
            ns = sorted({min(n, len(self._X)) for n in ns})
        return ns

    def _size(self, name: str, n: int) -> int | None:
        given, growth, least = self._of_loss[name], self._growth[name], min(self.ns)
        if given is None:
            return None
        size = as_count(given(least if growth else n) if callable(given) else given, name, 1)
        if growth * np.log2(n / least) > 32:
            raise ValueError(
                f"{name}_growth is {growth:g}, which makes {name} too large at n = {n}"
            )
        return round(size * (n / least) ** growth)

    def _check_design(self, shape: tuple[int, ...]) -> None:
        # Every n is held to the largest, so that a short design is refused before any work.
        most = (int(max(self.ns)), self._size("p", max(self.ns)) or 0)
        if np.any(np.less(shape, most)):
            raise ValueError(f"the design has shape {shape}, but n and p reach {most}")


def settings_of(builder: Callable[..., Any]) -> dict[str, Any]:
    """A builder's settings, with their defaults."""
    parameters = inspect.signature(builder).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def named[T](choices: Mapping[str, T], name: str, what: str) -> T:
    """The entry of that name, or a ValueError that lists the names."""
    if name not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name]
