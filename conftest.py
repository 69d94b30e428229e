"""Settings for the tests and for the examples in docstrings."""

import os

# Two workers share two cores, where a threaded BLAS only waits on itself.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import jax.numpy as jnp
import matplotlib
import pytest

import jaxcons as jc

if jax.__version_info__ < (0, 11):
    # Nearly all of the tests' time is compiling, which this halves. Later versions lack the flag.
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    )
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _usual_imports(doctest_namespace):
    modules = {name: getattr(jc, name) for name in ("families", "losses", "noise", "populations")}
    doctest_namespace.update(modules, jax=jax, jnp=jnp, jc=jc, reg=jc.regularizers)


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_programs():
    # Each holds many memory maps, and a process may have only so many.
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def quick_compile():
    """For a module of many small programs, whose time goes into optimizing machine code."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
