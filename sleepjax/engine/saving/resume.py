"""A sweep with `out=`: it finds its finished result, or goes on from its journal and then saves the result."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from sleepjax.engine.saving import storage
from sleepjax.engine.saving.journal import Journal
from sleepjax.engine.saving.provenance import LEFT_ALONE, check_same_work
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.collection import Variable
from sleepjax.engine.sweeps.machine import Budget
from sleepjax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


class Destination:
    """The file for one sweep's result.

    Args:
        identity: the sweep's fingerprint and shard.
        variables: what its result holds.
    """

    def __init__(
        self, out: str | os.PathLike[str], identity: dict[str, str], variables: dict[str, Variable], overwrite: bool
    ) -> None:
        self.out, self.identity, self.variables, self.overwrite = out, identity, variables, overwrite

    def fill(self, run: Callable[[Budget, Journal], "xr.Dataset"], attrs: dict[str, str]) -> "xr.Dataset":
        """The result, with `attrs`, once it is in the file. `run` makes it, unless it is there already."""
        writing, count = jax.process_index() == 0, jax.process_count()
        with contextlib.ExitStack() as stack:
            with hosts.together():
                path = storage.check_destination(self.out)
                if writing:
                    stack.enter_context(storage.claimed(path))
                result = self._finished(path)
                host = f"-{jax.process_index()}-of-{count}" * (count > 1)
                folder = path.with_name(f"{path.name}.partial{host}")
                journal = Journal(folder, self.identity, Budget.here(), self.overwrite or result is not None)
            found = hosts.on_all(result is not None)
            stack.enter_context(_saved_if_cut_short(journal))
            if result is None or not found:
                journal.budget = hosts.first_hosts(journal.budget)
                result = run(journal.budget, journal)
            changed = not found or any(result.attrs.get(name) != text for name, text in attrs.items())
            result.attrs.update(attrs)
            with hosts.together():
                if writing and changed:
                    self._finished(path)  # Something else may have been put there meanwhile.
                    storage.save(result, path, overwrite=True)
            if not found or not journal.foreign:
                journal.remove()
        return result

    def _finished(self, path: Path) -> "xr.Dataset | None":
        """The result at `path`, if there is one to keep. Any other file there is refused."""
        if self.overwrite or not path.exists():
            return None
        try:
            result = storage.load(path)
        except InputError as error:
            raise InputError(f"{error} {LEFT_ALONE}") from None
        saved = json.loads(result.attrs.get("fingerprint", "{}")) | {"shard": result.attrs.get("shard")}
        check_same_work(path, saved, self.identity)
        if any(name not in result or result[name].shape != one.shape for name, one in self.variables.items()):
            raise InputError(f"{path} holds only a part of this sweep's result. {LEFT_ALONE}")
        return result


@contextlib.contextmanager
def _saved_if_cut_short(journal: Journal) -> Iterator[None]:
    """Save the journal on any error, on Ctrl-C, and on the SIGTERM with which schedulers end a job.

    A program that handles SIGTERM itself keeps its handler.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    catching = on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if catching:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # The first error is the one to report.
            journal.save()
        raise
    finally:
        if catching:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
