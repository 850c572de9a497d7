"""`Run`: a training's folder, with its lock, logs, resuming and finish."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from bsn_jax.data import staging
from bsn_jax.data.files import AnyPath, read_json, remove_tree, write_json, writing_to
from bsn_jax.data.outputs import check_writable
from bsn_jax.errors import InputError, some_of
from bsn_jax.training import hosts, run_files
from bsn_jax.training.fitting import Trainer
from bsn_jax.training.logs import Logs

log = logging.getLogger(__name__)

_M = TypeVar("_M")
_FORMAT_VERSION = 1
_STAGE = "run"


class Run(contextlib.ExitStack):
    """A context for one training, on all hosts. Without a folder, it writes nothing.

    A folder that holds a run with other settings is refused at once, before any data is read.
    With `overwrite`, a model there stays until the new one is whole: the training, with its
    checkpoints and logs, takes place in a stage inside the folder.

    Args:
        folder: Where the run is kept.
        settings: All that decides the result, other than the trainer's seed and the data.
        trainer: It gets its checkpoints and logs from here.
        overwrite: Whether another run in the folder is replaced. The same run always continues.
        last_file: The file that is saved last, and so marks the run as finished.
    """

    def __init__(
        self,
        folder: AnyPath | None,
        settings: Mapping[str, Any],
        trainer: Trainer,
        overwrite: bool = False,
        last_file: str = run_files.DESCRIPTION,
    ) -> None:
        super().__init__()
        self._folder, self._trainer, self._overwrite = folder, trainer, overwrite
        self._settings, self._last_file = {"seed": trainer.seed, **settings}, last_file
        self._is_locked = self._has_workspace = False
        self.is_finished = bool(folder) and hosts.on_first(self._check)

    def workspace(self, entries: Iterable[str]) -> AnyPath | None:
        """Returns a folder in which these entries may change without harm to an old model."""

        def prepared(folder: AnyPath) -> AnyPath:
            self._lock(folder)
            if not (folder / run_files.DESCRIPTION).exists():
                return folder
            self._has_workspace = True
            return staging.open_stage(folder, _STAGE, entries)

        folder = self._folder
        return hosts.on_first(lambda: prepared(folder)) if folder and self._overwrite else folder

    def trained(
        self,
        data_digest: str,
        train: Callable[[], _M],
        save: Callable[[_M, AnyPath], None],
        load: Callable[[AnyPath], _M],
    ) -> _M:
        """Takes the folder. Loads its model if that is finished, or else trains and saves it."""
        if not (folder := self._folder):
            return train()
        self._settings["data"] = data_digest
        if place := hosts.on_first(lambda: self._claim(folder)):
            self._trainer.checkpoints = place / run_files.CHECKPOINTS
            hosts.on_first(lambda: self._open_logs(place))
            model = train()
            hosts.on_first(lambda: save(model, place))
            hosts.on_first(lambda: self._finish(folder, place))
            log.info("Saved the model in %s.", folder)
        else:
            log.info("%s is trained already.", folder)
            model = hosts.on_first(lambda: load(folder))
            hosts.on_first(lambda: self._finish(folder, folder))
        return model

    def record(self, scores: Mapping[str, float]) -> None:
        """Keeps the first value that each figure had, in the logs and as a file."""

        def write() -> None:
            if not self._folder:
                return
            known = read_json(path) if (path := self._folder / run_files.METRICS).exists() else {}
            if scores.keys() - known.keys():
                self._open_logs(self._folder)
                self._trainer.log("Score", 0, scores)
                write_json(path, dict(scores) | known)

        hosts.on_first(write)

    def _check(self) -> bool:
        """Refuses another run's folder, and says whether this run is finished."""
        assert self._folder
        home = run_files.home_of(self._folder)
        if (difference := self._difference(home)) and not self._overwrite:
            raise run_files.other_run(self._folder, difference)
        check_writable(self._folder / self._last_file)
        return not difference and (home / self._last_file).is_file()

    def _lock(self, folder: AnyPath) -> None:
        if not self._is_locked:
            self.enter_context(run_files.locked(folder))
            self._is_locked = True

    def _claim(self, folder: AnyPath) -> AnyPath | None:
        """Returns the place to train in, or None if this run is finished."""
        self._check()  # A folder that is refused must not even get a lock file.
        self._lock(folder)
        if self._check():
            return None
        place = folder
        if (folder / run_files.DESCRIPTION).exists():
            stage = staging.stage_path(folder, _STAGE)
            if not (self._has_workspace or self._is_begun_in(stage)):
                staging.discard(stage)
            place = staging.open_stage(folder, _STAGE)
            log.info("The model in %s stays until the new one is whole.", folder)
        if self._difference(place):
            with writing_to(place):
                remove_tree(place / self._last_file)
            run_files.clear(place)
        if not (path := place / run_files.SETTINGS).exists():
            write_json(path, {"format_version": _FORMAT_VERSION} | self._settings)
        return place

    def _finish(self, folder: AnyPath, place: AnyPath) -> None:
        """Puts a staged model in place, and removes what only training needs."""
        stage = staging.stage_path(folder, _STAGE)
        if place == stage:
            self._close_logs()
            staging.commit(stage, run_files.ENTRIES)
        with writing_to(folder):
            remove_tree(folder / run_files.CHECKPOINTS)
        # Scoring may still read features from the stage. One of another training can yet resume.
        if self._has_workspace or self._is_begun_in(stage) or not staging.is_intact(stage):
            self.callback(staging.discard, stage)

    def _is_begun_in(self, place: AnyPath) -> bool:
        return (place / run_files.SETTINGS).exists() and not self._difference(place)

    def _difference(self, folder: AnyPath) -> str | None:
        """Says how the run in the folder differs from this one, if there is one that does."""
        if not (path := folder / run_files.SETTINGS).exists():
            is_taken = (folder / self._last_file).exists()
            return f"({self._last_file})" if is_taken else run_files.taken_by(folder)
        stored = read_json(path)
        if not isinstance(stored, dict) or stored.get("format_version") != _FORMAT_VERSION:
            raise InputError(f"{path} is damaged, or from a later release of bsn-jax.")
        wanted = {k: list(v) if isinstance(v, tuple) else v for k, v in self._settings.items()}
        # Keys that the folder lacks are settings that came after it was begun.
        changes = [
            "other training data" if key == "data" else f"{key}={stored[key]}, not {value}"
            for key, value in wanted.items()
            if value != stored.get(key, value)
        ]
        return f"with {some_of(changes, 3, '; ')}" if changes else None

    def _open_logs(self, folder: AnyPath) -> None:
        if not self._trainer.logs:
            self._trainer.logs = Logs(folder / run_files.LOGS)
            self.callback(self._close_logs)

    def _close_logs(self) -> None:
        logs, self._trainer.logs = self._trainer.logs, None
        if logs:
            logs.close()
