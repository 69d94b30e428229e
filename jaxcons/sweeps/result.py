"""The result of a sweep, and the forms it can be read in."""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.requirements import enforce, probability
from jaxcons.sweeps import storage
from jaxcons.sweeps.check import Check
from jaxcons.sweeps.estimates import Estimate, log_slope, quantile

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """Every trial of a sweep, as NumPy arrays whose axes are n, then α, then the trial.

    >>> result = jc.sweep(populations.GLM([1.0, 0.0]), reg.L1(), ns=[100, 400], trials=200)
    >>> result.deviations.shape, bool((result.eps_empirical < result.eps_theory).all())
    ((2, 200), True)
    """

    ns: np.ndarray
    delta: float
    seed: int
    swept: str  #: `"alphas"` or `"lams"`: the one that is the same for every n.
    eps_theory: np.ndarray  #: `(n,)`.
    deviations: np.ndarray  #: `(n, trials)`.
    deviations_exact: np.ndarray  #: `(n,)`; False where they are only lower bounds.

    # One value for each n and α. The bounds use the largest gap of the converged fits.
    alphas: np.ndarray
    lams: np.ndarray
    loss_bound: np.ndarray  #: Theorem 1.
    error_bound: np.ndarray  #: Theorem 2.
    signs_guaranteed: np.ndarray  #: Whether Theorem 3's condition on θ* is met.

    # One value for each n, α and trial.
    excess_loss: np.ndarray  #: `L(θ̂) − L(θ*)`.
    error: np.ndarray  #: `‖θ̂ − θ*‖∞`.
    signs_recovered: np.ndarray  #: Whether θ̂, thresholded as in Theorem 3, has the signs of θ*.
    plain_signs_recovered: np.ndarray  #: Whether θ̂ itself has.
    gap: np.ndarray  #: ξ: the duality gap or, if there is none, the objective above that at θ*.
    converged: np.ndarray

    #: `(n, trials)`: 1 if the certificate gives every sign of θ*, 0 if not, NaN if there is none.
    certified_signs_recovered: np.ndarray

    @property
    def eps_empirical(self) -> np.ndarray:
        """The `1 − δ` quantile of the deviations, for each n."""
        return self.eps_at(self.delta)

    def eps_at(self, delta: Any) -> np.ndarray:
        """The `1 − δ` quantile of the deviations for any δ, or for several; n is the last axis."""
        delta = as_parameter(delta, "delta")
        enforce(probability("delta", delta))
        return np.array([np.quantile(row, 1 - delta) for row in self.deviations]).T

    def band(
        self, delta: float | None = None, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each n, a confidence interval for the true `1 − δ` quantile, given the design.

        Its ends are order statistics, so it holds for any law. With few trials it is unbounded.
        """
        given = as_scalar(self.delta if delta is None else delta, "delta")
        enforce(probability("delta", given), probability("level", np.asarray(level)))
        share = 1 - float(given)
        _, lower, upper = np.transpose([quantile(row, share, level) for row in self.deviations])
        return np.maximum(lower, 0), upper

    def slopes(self, level: float = 0.95) -> dict[str, Estimate]:
        """The exponent of n in ε, excess loss, error and their bounds, by least squares in logs.

        Each has an asymptotic interval for the trials' own error. It says nothing of the choice
        of design, nor of whether the curve is straight. All but ε have an entry for each α.

        >>> result = jc.sweep(populations.GLM([1.0, 0.0]), reg.L1(), ns=[100, 400], trials=200)
        >>> print(result.slopes()["eps_theory"].value.round(3))
        -0.5
        """
        enforce(probability("level", np.asarray(level)))
        curves = {
            "eps_empirical": Estimate(self.eps_empirical, *self.band(level=level)),
            "eps_theory": Estimate(*3 * [self.eps_theory]),
        }
        if self.alphas.size:
            for measure, bound in [("excess_loss", "loss_bound"), ("error", "error_bound")]:
                curves[measure] = self._quantiles(getattr(self, measure), level)
                curves[bound] = Estimate(*3 * [getattr(self, bound)])
        return {name: log_slope(self.ns, curve) for name, curve in curves.items()}

    def check(self, level: float = 1e-3) -> Check:
        """Test the rate and the theorems. A valid rate fails with probability at most `level`.

        The count of deviations above ε is tested against Binomial(trials, δ). In each
        converged trial whose deviation is within ε, Theorems 1 to 3 must hold outright.
        """
        enforce(probability("level", np.asarray(level)))
        return Check.of(self, level)

    def summary(self) -> dict[str, np.ndarray]:
        """Columns with a row for each n and α, or for each n if nothing was fitted.

        Excess loss and error are `1 − δ` quantiles over the converged fits.
        """
        per_n = {
            "n": self.ns,
            "eps_empirical": self.eps_empirical,
            "eps_theory": self.eps_theory,
            "exceedance_rate": np.mean(~(self.deviations <= self.eps_theory[:, None]), axis=1),
        }
        last = dict(zip(("eps_lower", "eps_upper"), self.band(), strict=True))
        outcomes = self.certified_signs_recovered
        last["certified_signs_recovered"] = _share(outcomes == 1, ~np.isnan(outcomes))
        if self.alphas.size == 0:
            return per_n | last
        cells = {
            "n": self.ns[:, None],
            "alpha": self.alphas,
            "lam": self.lams,
            **{name: column[:, None] for name, column in per_n.items()},
            "excess_loss": self._quantiles(self.excess_loss).value,
            "loss_bound": self.loss_bound,
            "error": self._quantiles(self.error).value,
            "error_bound": self.error_bound,
            "signs_recovered": _share(self.signs_recovered, self.converged),
            "plain_signs_recovered": _share(self.plain_signs_recovered, self.converged),
            "signs_guaranteed": self.signs_guaranteed,
            "unconverged": np.sum(~self.converged, axis=2),
            **{name: column[:, None] for name, column in last.items()},
        }
        return {
            name: np.broadcast_to(cell, self.alphas.shape).ravel() for name, cell in cells.items()
        }

    def to_dataframe(self) -> Any:
        """`summary()` as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.summary())

    def to_xarray(self) -> Any:
        """Every array as an xarray Dataset, with dimensions `n`, `alpha` or `lam`, and `trial`."""
        import xarray

        grid = self.swept.removesuffix("s")
        arrays = {name: x for name, x in vars(self).items() if np.ndim(x) and name != "ns"}
        values = arrays.pop(self.swept)[0]
        axes = {name: ("n", grid, "trial")[: x.ndim] for name, x in arrays.items()}
        axes["deviations"] = axes["certified_signs_recovered"] = ("n", "trial")
        return xarray.Dataset(
            {name: (axes[name], x) for name, x in arrays.items()}
            | {"eps_empirical": ("n", self.eps_empirical)},
            {"n": self.ns, grid: values, "trial": np.arange(self.deviations.shape[1])},
            {"delta": self.delta, "seed": self.seed},
        )

    def plot(self, ax: Any = None, panel: str | None = None) -> "Figure":
        """Draw ε, excess loss, error and sign recovery against n, each beside its bound.

        Args:
            ax: one `Axes`, or up to four for the panels in order; by default a new figure.
            panel: `"eps"`, `"excess_loss"`, `"error"` or `"signs"`, to draw that one alone.
        """
        from jaxcons.plot import sweep_curves

        by_n = np.argsort(self.ns)
        table = {
            name: column.reshape(len(self.ns), -1)[by_n] for name, column in self.summary().items()
        }
        swept, exact = self.swept.removesuffix("s"), all(self.deviations_exact)
        return sweep_curves(table, self.delta, swept, exact, ax, panel)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, which `load` reads back."""
        storage.write(path, vars(self))

    def _quantiles(self, values: np.ndarray, level: float = 0.95) -> Estimate:
        found = np.full((*values.shape[:2], 3), np.nan)
        for cell in zip(*np.nonzero(self.converged.any(axis=2)), strict=True):
            found[cell] = quantile(values[cell][self.converged[cell]], 1 - self.delta, level)
        return Estimate(*np.moveaxis(found, 2, 0))

    def __repr__(self) -> str:
        _, grid, trials = self.error.shape
        sizes = f"ns={self.ns.tolist()}, {grid} {self.swept}, {trials} trials"
        return f"SweepResult({sizes}, delta={self.delta})"


def _share(flags: np.ndarray, counted: np.ndarray) -> np.ndarray:
    count = counted.sum(axis=-1)
    return flags.sum(axis=-1, where=counted) / np.where(count, count, np.nan)


def load(path: str | os.PathLike[str]) -> SweepResult:
    """Read a file that `SweepResult.save` or `jaxcons sweep` wrote. It runs no code.

    >>> result = jc.sweep(populations.GLM([1.0, 0.0]), reg.L1(), ns=[100], trials=200)
    >>> result.save("sweep.npz")
    >>> jc.load("sweep.npz")
    SweepResult(ns=[100], 0 alphas, 200 trials, delta=0.05)
    """
    saved = storage.read(path, [storage.DONE, *(field.name for field in fields(SweepResult))])
    done, total = saved.pop(storage.DONE).sum(), saved["deviations"].size
    if done < total:
        raise ValueError(
            f"{path} is an unfinished sweep, with {done} of {total} trials; to go on, repeat the "
            "call with this checkpoint, or the command with --resume"
        )
    return SweepResult(**saved)
