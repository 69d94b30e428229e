"""A sweep's file while it runs: the result so far, and the settings that it belongs to."""

import json
import os
import time
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxcons.sweeps import storage
from jaxcons.sweeps.settings import Settings, digest
from jaxcons.sweeps.tally import Tally

_LEAST_SECONDS = 1.0
_WORK_PER_SAVING = 20  # Saving takes at most about this small a part of the time.


class Checkpoint:
    """Keeps a tally in a file, if there is a path. As a context, it saves on any exit."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        settings: Settings,
        tally: Tally,
        mesh: Mesh | None,
    ) -> None:
        self.path = None if path is None else Path(path)
        self.settings, self.tally = settings, tally
        self.hosts = 1 if mesh is None else len({d.process_index for d in mesh.devices.flat})
        if 1 < self.hosts < jax.process_count():
            raise ValueError("mesh must have devices on every host, or on this one alone")
        self.writes = self.hosts == 1 or jax.process_index() == 0
        self.saved, self.due = -1, 0.0
        if self.path is not None and self.path.exists():
            self._resume(self.path)

    @cached_property
    def configuration(self) -> dict[str, str]:
        return self.settings.digests()

    def __enter__(self) -> None:
        # Hosts that disagreed would wait on each other for ever, or mix two experiments.
        if self.hosts > 1:
            # The room sets the size of the chunks, which the hosts run together.
            own = digest([self.configuration, self.tally.done.tolist(), str(self.tally.room)])
            digests = multihost_utils.process_allgather(np.frombuffer(own.encode(), np.uint8))
            if np.any(digests != digests[0]):
                raise ValueError(
                    "the hosts disagree: each must call sweep with the same settings and "
                    "memory_limit, and see the same checkpoint, on a shared file system"
                )
        self.save()  # Before the trials, so that a bad path costs no work.

    def __exit__(self, kind: type | None, *details: object) -> None:
        self.save()
        if kind is None and self.hosts > 1:
            # No host may go on to read the file before it is written.
            multihost_utils.sync_global_devices("jaxcons sweep")

    def save(self, *, if_due: bool = False) -> None:
        """Write the file, if there is anything new."""
        start, done = time.monotonic(), self.tally.done.sum()
        if (
            self.path is None
            or not self.writes
            or done == self.saved
            or (if_due and start < self.due)
        ):
            return
        configuration = {storage.CONFIGURATION: json.dumps(self.configuration)}
        storage.write(self.path, self.tally.fields | configuration)
        self.saved, now = done, time.monotonic()
        self.due = now + max(_LEAST_SECONDS, _WORK_PER_SAVING * (now - start))

    def refusal(self, changed: str) -> ValueError:
        return ValueError(
            f"{self.path} is from a sweep with a different {changed}, and was left as it is; "
            "restore that, or choose another checkpoint"
        )

    def _resume(self, path: Path) -> None:
        theirs = json.loads(storage.read(path, [storage.CONFIGURATION])[storage.CONFIGURATION])
        if not theirs:
            raise ValueError(f"{path} holds a finished result; choose another checkpoint")
        if changed := [name for name, x in self.configuration.items() if theirs.get(name) != x]:
            raise self.refusal(changed[0])
        self.tally.fields = storage.read(path, list(self.tally.fields))
        self.saved = self.tally.done.sum()
        if self.writes:
            storage.remove_leftovers(path)
