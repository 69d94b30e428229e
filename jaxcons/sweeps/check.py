"""The verdict on a sweep: whether its trials contradict the theory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxcons.sweeps.result import SweepResult


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What `SweepResult.check` found. It prints as a report, and is true if `ok`."""

    ns: np.ndarray
    trials: int
    delta: float
    level: float  #: The most that a valid rate's chance of failing can be.
    exceedances: np.ndarray  #: For each n, the trials whose deviation exceeded ε.
    p_values: np.ndarray  #: For each n, the chance of that many if each had probability δ.
    tested: tuple[int, ...]  #: For Theorems 1 to 3, the fits of which each promised something.
    violations: tuple[int, ...]  #: And those that broke the promise.
    unconverged: int

    @classmethod
    def of(cls, result: "SweepResult", level: float) -> "Check":
        from scipy.special import bdtrc

        within = result.deviations <= result.eps_theory[:, None]
        trials, exceedances = within.shape[1], np.sum(~within, axis=1)
        covered = within[:, None, :] & result.converged
        theorems = [
            (np.isfinite(result.loss_bound), result.excess_loss <= result.loss_bound[..., None]),
            (np.isfinite(result.error_bound), result.error <= result.error_bound[..., None]),
            (result.signs_guaranteed, result.signs_recovered),
        ]
        promised = [(covered & applies[..., None], kept) for applies, kept in theorems]
        return cls(
            ns=result.ns,
            trials=trials,
            delta=result.delta,
            level=level,
            exceedances=exceedances,
            p_values=bdtrc(exceedances - 1, trials, result.delta),
            tested=tuple(int(fits.sum()) for fits, _ in promised),
            violations=tuple(int(np.sum(fits & ~kept)) for fits, kept in promised),
            unconverged=int(np.sum(~result.converged)),
        )

    @property
    def rate_holds(self) -> np.ndarray:
        """For each n, whether ε survives the binomial test, with Bonferroni's correction."""
        return self.p_values >= self.level / len(self.ns)

    @property
    def ok(self) -> bool:
        """Whether nothing contradicts the theory."""
        return bool(self.rate_holds.all()) and not any(self.violations)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"Assumption A: the deviation may exceed eps in a share {self.delta:g} of trials"]
        for n, count, p_value, holds in zip(
            self.ns, self.exceedances, self.p_values, self.rate_holds, strict=True
        ):
            verdict = "ok" if holds else f"too many (p = {p_value:.1e})"
            lines.append(f"  n = {n:<8} exceeded in {count} of {self.trials}: {verdict}")
        names = ("1 (excess loss)", "2 (error)", "3 (signs)")
        for name, tested, broken in zip(names, self.tested, self.violations, strict=True):
            outcome = (
                f"broken in {broken} of {tested} fits"
                if broken
                else f"held in all {tested} fits it covers"
            )
            lines.append(
                f"Theorem {name}: {outcome if tested else 'not tested, as it covers no fit'}"
            )
        if self.unconverged:
            lines.append(f"{self.unconverged} fits did not converge and are not counted")
        lines.append(
            "PASS: the trials agree with the theory"
            if self.ok
            else "FAIL: the trials contradict the theory"
        )
        return "\n".join(lines)
