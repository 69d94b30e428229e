import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _same_draws_in_any_order(request):
    if rng := getattr(request.module, "rng", None):
        rng.bit_generator.state = np.random.PCG64(1).state
