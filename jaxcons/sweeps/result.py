"""The result of a sweep, and the forms it can be read in."""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcons.requirements import enforce, probability
from jaxcons.sweeps import storage
from jaxcons.sweeps.check import Check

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

    @property
    def eps_empirical(self) -> np.ndarray:
        """The `1 − δ` quantile of the deviations, for each n."""
        return np.quantile(self.deviations, 1 - self.delta, axis=1)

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
            "exceedance_rate": np.mean(self.deviations > self.eps_theory[:, None], axis=1),
        }
        if self.alphas.size == 0:
            return per_n
        cells = {
            "n": self.ns[:, None],
            "alpha": self.alphas,
            "lam": self.lams,
            **{name: column[:, None] for name, column in per_n.items()},
            "excess_loss": self._over_converged(np.quantile, self.excess_loss, 1 - self.delta),
            "loss_bound": self.loss_bound,
            "error": self._over_converged(np.quantile, self.error, 1 - self.delta),
            "error_bound": self.error_bound,
            "signs_recovered": self._over_converged(np.mean, self.signs_recovered),
            "plain_signs_recovered": self._over_converged(np.mean, self.plain_signs_recovered),
            "signs_guaranteed": self.signs_guaranteed,
            "unconverged": np.sum(~self.converged, axis=2),
        }
        return {
            name: np.broadcast_to(cell, self.alphas.shape).ravel() for name, cell in cells.items()
        }

    def to_dataframe(self) -> Any:
        """`summary()` as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.summary())

    def plot(self) -> "Figure":
        """Draw ε, excess loss, error and sign recovery against n, each beside its bound."""
        from jaxcons.plot import sweep_curves

        by_n = np.argsort(self.ns)
        table = {
            name: column.reshape(len(self.ns), -1)[by_n] for name, column in self.summary().items()
        }
        return sweep_curves(
            table, self.delta, self.swept.removesuffix("s"), all(self.deviations_exact)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, which `load` reads back."""
        storage.write(path, vars(self))

    def _over_converged(self, statistic: Any, values: np.ndarray, *arguments: float) -> np.ndarray:
        summary = np.full(values.shape[:2], np.nan)
        for cell in zip(*np.nonzero(self.converged.any(axis=2)), strict=True):
            summary[cell] = statistic(values[cell][self.converged[cell]], *arguments)
        return summary

    def __repr__(self) -> str:
        _, grid, trials = self.error.shape
        sizes = f"ns={self.ns.tolist()}, {grid} {self.swept}, {trials} trials"
        return f"SweepResult({sizes}, delta={self.delta})"


def load(path: str | os.PathLike[str]) -> SweepResult:
    """Read a file that `SweepResult.save` or `jaxcons sweep` wrote. It runs no code.

    >>> result = jc.sweep(populations.GLM([1.0, 0.0]), reg.L1(), ns=[100], trials=200)
    >>> result.save("sweep.npz")
    >>> jc.load("sweep.npz")
    SweepResult(ns=[100], 0 alphas, 200 trials, delta=0.05)
    """
    return SweepResult(**storage.read(path, [field.name for field in fields(SweepResult)]))
