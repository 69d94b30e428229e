"""Chunks, devices, hosts and checkpoints change nothing in a sweep's result."""

import os
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcons as jc
from jaxcons import populations
from jaxcons import regularizers as reg
from jaxcons.sweeps import chunks, storage
from jaxcons.sweeps.tally import Tally

pytestmark = pytest.mark.slow

ROOT, TRUTH = Path(__file__).parents[2], np.array([1.0, -1.0, 0, 0, 0, 0])
SETTINGS = {"ns": [50, 100], "alphas": [1, 2], "trials": 301, "memory_limit": 1.5e5}


def run(population=None, regularizer=None, **options):
    population = population or populations.GLM(TRUTH)
    return jc.sweep(population, regularizer or reg.L1(), **SETTINGS | options)


unbroken = cache(run)


def assert_same(result, other, compare=assert_array_equal):
    assert result.swept == other.swept
    for name in vars(result).keys() - {"swept"}:
        compare(1.0 * getattr(result, name), 1.0 * getattr(other, name), err_msg=name)


def close(*pair, **options):
    assert_allclose(*pair, rtol=1e-6, atol=1e-9, **options)


@pytest.fixture
def added(monkeypatch):
    """The sizes of the chunks that were kept. Ctrl-C comes when there are `added.limit` of them."""

    class Sizes(list):
        limit = None

    sizes, add = Sizes(), Tally.add

    def counted(self, row, experiment, chunk):
        if len(sizes) == sizes.limit:
            raise KeyboardInterrupt
        sizes.append(len(chunk["deviations"]))
        add(self, row, experiment, chunk)

    unbroken()
    monkeypatch.setattr(Tally, "add", counted)
    return sizes


def test_a_sweep_that_is_interrupted_again_and_again_ends_the_same(added):
    for added.limit in (0, 1, 3, 4):
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint="sweep.npz")
        with pytest.raises(ValueError, match=f"unfinished sweep, with {sum(added)} of 602"):
            jc.load("sweep.npz")
    added.limit = None
    assert_same(run(checkpoint="sweep.npz"), unbroken())
    finished = Path("sweep.npz").stat().st_mtime_ns
    assert_same(run(checkpoint="sweep.npz"), jc.load("sweep.npz"))
    assert (sum(added), Path("sweep.npz").stat().st_mtime_ns) == (602, finished)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"trials": 300}, "number of trials"),
        ({"ns": [50]}, "list of ns"),
        ({"alphas": [1, 3]}, "list of alphas"),
        ({"alphas": None, "lams": [1, 2]}, "list of lams"),
        ({"tol": 1e-5}, "setting of the solver"),
        ({"population": populations.GLM(TRUTH, sigma=2)}, "population"),
        ({"population": populations.GLM(TRUTH, noise="bounded")}, "population"),
        ({"regularizer": 2 * reg.L1()}, "regularizer"),
    ],
)
def test_a_changed_sweep_is_refused(change, named):
    run(checkpoint="sweep.npz")
    before = Path("sweep.npz").read_bytes()
    with pytest.raises(ValueError, match=f"different {named},"):
        run(checkpoint="sweep.npz", **change)
    assert Path("sweep.npz").read_bytes() == before


def test_a_changed_function_is_refused():
    def with_design(seed):
        return populations.GLM(
            TRUTH, design=lambda _, s: np.random.default_rng(seed).normal(size=s)
        )

    run(with_design(0), ns=[50], checkpoint="sweep.npz")
    with pytest.raises(ValueError, match="different design, sampler or rate at n = 50"):
        run(with_design(1), ns=[50], checkpoint="sweep.npz")


def test_other_files_are_never_overwritten():
    unbroken().save("result.npz")
    Path("notes.txt").write_text("mine")
    for name, cause in [("result.npz", "finished result"), ("notes.txt", "not a jaxcons sweep")]:
        before = Path(name).read_bytes()
        with pytest.raises(ValueError, match=cause):
            run(checkpoint=name)
        assert Path(name).read_bytes() == before


def test_a_full_disk_leaves_the_last_checkpoint(added, monkeypatch):
    def fill_up(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    added.limit = 2
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint="sweep.npz")
    added.limit, kept = None, sum(added)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(OSError, match="No space"):
            run(checkpoint="sweep.npz")
    assert os.listdir() == ["sweep.npz"]
    assert storage.read("sweep.npz", [storage.DONE])[storage.DONE].sum() == kept
    assert_same(run(checkpoint="sweep.npz"), unbroken())


def test_a_memory_limit_that_cannot_be_met_is_refused():
    with pytest.raises(MemoryError, match="the result alone takes"):
        run(trials=10**12, memory_limit=2e9)
    with pytest.raises(MemoryError, match="this machine's memory"):
        run(trials=10**12, memory_limit=1e18)
    with pytest.raises(MemoryError, match="the result alone takes"):
        run(trials=1e30)
    with pytest.raises(MemoryError, match="too low"):
        run(alphas=None, trials=1, memory_limit=400)


def test_a_size_that_must_fail_does_so_before_any_trial(added):
    with pytest.raises(MemoryError, match="the design"):
        run(populations.GLM(TRUTH, noise="bounded"), ns=[50, 10**6, 100])
    with pytest.raises(MemoryError, match="a weight per sample"):
        run(populations.ExponentialFamily(TRUTH, jc.families.Gaussian()), ns=[50, 10**6])
    with pytest.raises(ValueError, match="q must be at least"):
        run(populations.Nonparametric([[1.0, 0.5]], q=lambda n: n // 50))
    assert added == []


@pytest.mark.parametrize("limited_by", ["memory_limit", "machine"])
def test_fewer_cores_work_if_the_memory_holds_a_trial_for_only_some(limited_by, monkeypatch):
    pools, pool, room = [], chunks.ThreadPoolExecutor, SETTINGS["memory_limit"]
    unbroken()
    monkeypatch.setattr("joblib.cpu_count", lambda: 1000)
    monkeypatch.setattr(chunks, "ThreadPoolExecutor", lambda n: pools.append(n) or pool(n))
    monkeypatch.setattr(chunks, "machine_memory", lambda: room)
    monkeypatch.setattr(chunks, "on_cpu", lambda: True)
    with jax.default_device(jax.devices("cpu")[0]):
        found = run(memory_limit=room if limited_by == "memory_limit" else None)
    assert_same(found, unbroken(), close)
    assert 1 < max(pools) < 100


def test_four_devices_and_other_chunks_give_the_same_trials(monkeypatch):
    mesh = jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))
    programs, build = [], chunks._compile
    unbroken()
    monkeypatch.setattr(chunks, "_compile", lambda *x: programs.append(build(*x)) or programs[-1])
    with jax.default_device(jax.devices("cpu")[0]):
        assert_same(run(mesh=mesh, memory_limit=None), unbroken(), close)
    assert [len(each.output_shardings["error"].device_set) for each in programs] == [4, 4]


def start(code, *arguments):
    """A process that has `run`, once it has run the first line of the code."""
    first, rest = code.split("\n", 1)
    program = f"import sys, jax\n{first}\nfrom tests.sweeps.test_at_scale import *\n{rest}"
    flags = {"JAX_ENABLE_X64": "1", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
    environment = os.environ | flags | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-c", program, *arguments], env=environment)


def test_two_processes_give_the_same_trials():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = """jax.config.update("jax_num_cpu_devices", 2); jax.distributed.initialize(\
        sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1],\
        cluster_detection_method="deactivate", initialization_timeout=100)
mesh = jax.make_mesh((4,), ("trials",))
with pytest.raises(ValueError, match="hosts disagree"):
    run(mesh=mesh, seed=jax.process_index())
with pytest.raises(ValueError, match="hosts disagree"):
    run(mesh=mesh, memory_limit=1e6 + jax.process_index())
for _ in range(2):
    run(mesh=mesh, checkpoint="shared.npz", memory_limit=None).save(f"host-{sys.argv[2]}.npz")
"""
    hosts = [start(code, address, index) for index in "01"]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    for name in ("shared.npz", "host-0.npz", "host-1.npz"):
        assert_same(jc.load(name), unbroken(), close)


def test_a_sweep_that_is_killed_while_it_writes_ends_the_same():
    code = """from jaxcons.sweeps import checkpoint
checkpoint._LEAST_SECONDS = checkpoint._WORK_PER_SAVING = 0
writes = iter(range(4))
def hang_in_the_fourth_write(_):
    if next(writes) == 3:
        Path("now").touch()
        time.sleep(300)
os.fsync = hang_in_the_fourth_write
run(checkpoint="sweep.npz")
"""
    process, deadline = start(code), time.monotonic() + 300
    while not Path("now").exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    process.kill()
    process.wait()
    assert len(list(Path().glob("*.partial"))) == 1
    assert 0 < storage.read("sweep.npz", [storage.DONE])[storage.DONE].sum() < 602
    assert_same(run(checkpoint="sweep.npz"), unbroken(), close)
    assert not list(Path().glob("*.partial"))


def test_kills_at_random_moments_lose_nothing_that_was_saved():
    """`JAXCONS_KILLS` sets how many there are."""
    kills, rng, saved = int(os.environ.get("JAXCONS_KILLS", 2)), np.random.default_rng(0), [0]
    options = {"ns": [50], "trials": 4000 * kills, "memory_limit": None}
    code = f"""from jaxcons.sweeps import checkpoint, chunks
checkpoint._LEAST_SECONDS = checkpoint._WORK_PER_SAVING = 0
chunks._ENTRIES_ON_CPU = 300
run(checkpoint="sweep.npz", **{options})
"""

    def done():
        return Path("sweep.npz").exists() and sum(
            *storage.read("sweep.npz", [storage.DONE]).values()
        )

    for _ in range(kills):
        process = start(code)
        while (seen := done()) == saved[-1] and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.wait()
        saved.append(done())
        assert saved[-2] < seen <= saved[-1] < options["trials"]
    assert_same(run(checkpoint="sweep.npz", **options), run(**options), close)
