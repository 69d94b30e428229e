"""Run trials in compiled chunks that fit a memory limit, on one device or on a mesh."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcons.arrays import on_cpu
from jaxcons.memory import machine_memory, readable, require_room

# How many numbers the largest array may hold across the trials of a chunk, on one device.
_ENTRIES_ON_CPU, _ENTRIES_ON_ACCELERATOR = 2**16, 2**24


class Trials(Protocol):
    """A pytree that can run any one of its trials."""

    @property
    def trial_size(self) -> int:
        """About how many numbers the largest array of one trial holds."""

    def trial(self, index: Array) -> dict[str, Array]: ...


def chunks(
    experiment: Trials, done: int, trials: int, mesh: Mesh | None, room: float | None
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """From trial `done` on, each chunk's first index and its results, with the trial as last axis.

    `room` is the number of bytes that this process's devices may use between them.
    """
    require_room("one trial", (experiment.trial_size,), np.float32, "make n or θ smaller")
    mesh = None if mesh is None else Mesh(mesh.devices.ravel(), "trials")
    devices, x64 = 1 if mesh is None else mesh.size, jax.config.jax_enable_x64
    program, lanes, threads = _plan(experiment, -(-trials // devices), mesh, room)

    def run(first: int) -> tuple[int, dict[str, np.ndarray]]:
        with jax.enable_x64(x64):  # Each thread has a setting of its own.
            results = program(experiment, np.uint32(first))
        return first, {
            name: np.asarray(values.addressable_data(0))[: trials - first].T
            for name, values in results.items()
        }

    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future] = deque()
        for first in range(done, trials, lanes * devices):
            running.append(pool.submit(run, first))
            if len(running) == 2 * threads:
                yield running.popleft().result()
        yield from (chunk.result() for chunk in running)


def _plan(
    experiment: Trials, trials: int, mesh: Mesh | None, room: float | None
) -> tuple[jax.stages.Compiled, int, int]:
    """For a device with so many trials: its program, the trials in a chunk, and chunks at once."""
    from joblib import cpu_count

    threads, limit = 1, "memory_limit"
    if mesh is None and on_cpu():
        # A chunk that fits in a core's cache is too small for XLA to spread over the cores.
        threads = cpu_count()
        # Measuring a program takes time, so not if a thousand of its largest arrays would fit.
        largest = 8 * max(experiment.trial_size, _ENTRIES_ON_CPU)
        if room is None and 1000 * threads * largest > machine_memory():
            room, limit = machine_memory(), "this machine's memory"
    each = -(-trials // threads)
    most = (_ENTRIES_ON_CPU if on_cpu() else _ENTRIES_ON_ACCELERATOR) / experiment.trial_size
    while True:  # The lanes fall in each round.
        # Equal chunks share one compiled program, and waste few lanes.
        lanes = math.ceil(each / math.ceil(each / max(1, int(most))))
        program = _compile(experiment, lanes, mesh)
        if room is None:
            return program, lanes, threads
        shared, own = _bytes(program, mesh)
        if shared + threads * own <= room:
            return program, lanes, threads
        if lanes == 1:
            break
        most = 0.9 * lanes * (room - shared) / (threads * own)
    if shared + own > room:
        raise MemoryError(
            f"{limit} is too low by {readable(shared + own - room)} for one trial at a time; "
            "allow more, or make n or θ smaller"
        )
    return program, 1, int((room - shared) // own)


def _bytes(program: jax.stages.Compiled, mesh: Mesh | None) -> tuple[int, int]:
    """What all chunks share, and what each takes for itself."""
    used, devices = program.memory_analysis(), 1 if mesh is None else len(mesh.local_devices)
    assert used is not None
    own = used.temp_size_in_bytes + used.output_size_in_bytes
    return devices * used.argument_size_in_bytes, devices * own


def _compile(experiment: Trials, lanes: int, mesh: Mesh | None) -> jax.stages.Compiled:
    return _run.lower(experiment, np.uint32(0), lanes=lanes, mesh=mesh).compile()


@partial(jax.jit, static_argnames=("lanes", "mesh"))
def _run(experiment: Trials, first: Array, lanes: int, mesh: Mesh | None) -> dict[str, Array]:
    run = jax.vmap(type(experiment).trial, (None, 0))
    if mesh is None:
        return run(experiment, first + jnp.arange(lanes, dtype=first.dtype))
    # Each device leaves its loops when its own trials end. A user's sampler need not be typed
    # for sharding, since nothing passes between devices until then.
    whole, split = PartitionSpec(), PartitionSpec("trials")
    run = jax.shard_map(run, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    results = run(experiment, first + jnp.arange(lanes * mesh.size, dtype=first.dtype))
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))
