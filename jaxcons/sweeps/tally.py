"""The arrays of a result while a sweep fills them."""

import math
from typing import Any

import numpy as np

from jaxcons.inputs import as_scalar, float_dtype
from jaxcons.memory import machine_memory, readable
from jaxcons.requirements import as_count, enforce, positive
from jaxcons.sweeps.result import SweepResult
from jaxcons.sweeps.settings import Settings
from jaxcons.sweeps.stage import Stage
from jaxcons.sweeps.storage import DONE


class Tally:
    """The fields of `SweepResult`, and how many trials at each n they hold."""

    def __init__(self, settings: Settings, memory_limit: Any) -> None:
        real = float_dtype(settings.at(int(settings.ns[0]))[0].theta_star)
        sizes, grid, trials = len(settings.ns), len(settings.grid), settings.trials
        layout: dict[tuple[str, ...], tuple[Any, ...]] = {
            (DONE,): (int,),
            ("eps_theory",): (float,),
            ("deviations_exact",): (bool,),
            ("deviations",): (real, trials),
            ("certified_signs_recovered",): (np.float32, trials),
            ("alphas", "lams"): (float, grid),
            ("loss_bound", "error_bound"): (real, grid),
            ("signs_guaranteed",): (bool, grid),
            ("excess_loss", "error", "gap"): (real, grid, trials),
            ("signs_recovered", "plain_signs_recovered", "converged"): (bool, grid, trials),
        }
        arrays = {
            name: ((sizes, *shape), np.dtype(dtype))
            for names, (dtype, *shape) in layout.items()
            for name in names
        }
        kept = sum(math.prod(shape) * dtype.itemsize for shape, dtype in arrays.values())
        #: The bytes that the limit leaves for the trials under way.
        self.room = _room(memory_limit, kept)
        as_count(trials, "trials", 1)  # A trial's key takes its index in 32 bits.
        self.fields: dict[str, Any] = {name: np.zeros(*kind) for name, kind in arrays.items()}
        self.fields |= {name: getattr(settings, name) for name in ("ns", "delta", "seed", "swept")}

    @property
    def done(self) -> np.ndarray:
        """For each n, the number of trials."""
        return self.fields[DONE]

    def came_from(self, row: int, stage: Stage) -> bool:
        """Whether a row's trials are this stage's. That catches a function that changed."""
        before = self.fields["eps_theory"][row], self.fields["deviations"][row, 0]
        now = stage.eps, stage.deviation(stage.draw(0))
        return np.allclose(before, now, rtol=1e-4, atol=0, equal_nan=True)

    def add(self, row: int, stage: Stage, chunk: dict[str, np.ndarray]) -> None:
        """Keep the next trials of a row."""
        fields, end = self.fields, self.done[row] + len(chunk["deviations"])
        for name, values in chunk.items():
            fields[name][row, ..., self.done[row] : end] = values
        shared = {
            "eps_theory": stage.eps,
            "deviations_exact": stage.expected.linear_deviation,
            "alphas": stage.alphas,
            "lams": stage.lams,
        }
        if end == fields["deviations"].shape[1] and stage.lams.size:
            gap = fields["gap"][row].max(axis=1, where=fields["converged"][row], initial=0)
            names = "loss_bound", "error_bound", "signs_guaranteed"
            shared |= zip(names, stage.bounds(stage.alphas, gap), strict=True)
        for name, values in shared.items():
            fields[name][row] = values
        self.done[row] = end  # Last, so that an interrupt leaves no chunk half counted.

    def result(self) -> SweepResult:
        return SweepResult(**{name: x for name, x in self.fields.items() if name != DONE})


def _room(memory_limit: Any, kept: int) -> float | None:
    limits: dict[str, float] = {}
    if memory_limit is not None:
        given = as_scalar(memory_limit, "memory_limit (in bytes)")
        enforce(positive("memory_limit", given))
        limits["memory_limit"] = float(given)
    for name, limit in (limits | {"this machine's memory": machine_memory()}).items():
        if kept >= limit:
            raise MemoryError(
                f"the result alone takes {readable(kept)}, and {name} is {readable(limit)}; "
                "ask for fewer trials, sample sizes or values of α"
            )
    return limits["memory_limit"] - kept if limits else None
