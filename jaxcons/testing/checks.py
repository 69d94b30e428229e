"""Assertions about a batch of generated inputs."""

from typing import Any

import numpy as np


class Checks:
    """Raises an AssertionError that names the subject and the claim that fails."""

    def __init__(self, subject: str, rtol: float) -> None:
        self.subject, self.rtol = subject, rtol

    def require(self, holds: Any, claim: str) -> None:
        if not np.all(holds):
            failures = f"{np.size(holds) - np.count_nonzero(holds)} of {np.size(holds)}"
            raise AssertionError(f"{self.subject}: {claim}; it fails on {failures} inputs")

    def at_most(self, left: Any, right: Any, claim: str, size: Any = 0) -> None:
        allowance = self.rtol * (np.minimum(np.abs(left), np.abs(right)) + size + 1e-3)
        self.require(left <= right + allowance, claim)


def flat(arrays: np.ndarray) -> np.ndarray:
    """A row for each input."""
    return arrays.reshape(len(arrays), -1)
