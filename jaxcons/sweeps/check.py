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
    fits: int
    unconverged: int
    deviations_exact: bool

    @classmethod
    def of(cls, result: "SweepResult", level: float) -> "Check":
        from scipy.stats import binom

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
            p_values=binom.sf(exceedances - 1, trials, result.delta),
            tested=tuple(int(fits.sum()) for fits, _ in promised),
            violations=tuple(int(np.sum(fits & ~kept)) for fits, kept in promised),
            fits=result.converged.size,
            unconverged=int(np.sum(~result.converged)),
            deviations_exact=bool(result.deviations_exact.all()),
        )

    @property
    def rate_holds(self) -> np.ndarray:
        """For each n, whether ε survives the binomial test, with Bonferroni's correction."""
        return self.p_values >= self.level / len(self.ns)

    @property
    def verdict(self) -> str:
        """PASS, FAIL, or INCONCLUSIVE if the trials could not have failed; and why."""
        if not self.rate_holds.all() or any(self.violations):
            return "FAIL: the trials contradict the theory"
        if self.delta**self.trials >= self.level / len(self.ns):
            return "INCONCLUSIVE: with so few trials no rate could fail"
        if 0 < self.fits == self.unconverged:
            return "INCONCLUSIVE: no fit converged"
        return "PASS: the trials agree with the theory"

    @property
    def ok(self) -> bool:
        """Whether the verdict is PASS."""
        return self.verdict.startswith("PASS")

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"Assumption A: the deviation may exceed eps in a share {self.delta:g} of trials"]
        for i, n in enumerate(self.ns):
            outcome = "ok" if self.rate_holds[i] else f"too many (p = {self.p_values[i]:.1e})"
            lines.append(
                f"  n = {n:<8} exceeded in {self.exceedances[i]} of {self.trials}: {outcome}"
            )
        if not self.deviations_exact:
            lines.append(
                "  the deviations are lower bounds: they can refute eps, but not confirm it"
            )
        names = ("1 (excess loss)", "2 (error)", "3 (signs)")
        for name, tested, broken in zip(names, self.tested, self.violations, strict=True):
            outcome = f"broken in {broken} of" if broken else "held in all"
            outcome = (
                f"{outcome} {tested} fits it covers"
                if tested
                else "not tested, as it covers no fit"
            )
            lines.append(f"Theorem {name}: {outcome}")
        if self.unconverged:
            lines.append(
                f"{self.unconverged} of {self.fits} fits did not converge and are not counted"
            )
        return "\n".join([*lines, self.verdict])
