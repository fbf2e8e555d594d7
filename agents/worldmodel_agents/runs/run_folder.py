"""The folder of a run under way: who may write there, with which settings, and in what order."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from worldmodel import InputError
from worldmodel.common import storage, warn
from worldmodel_agents.policy.loop import Loop, RunState
from worldmodel_agents.runs import checkpoints
from worldmodel_agents.runs.events import write_event
from worldmodel_agents.runs.resuming import RunCollector
from worldmodel_agents.runs.run import Run, write_agent, write_results
from worldmodel_agents.runs.versions import versions

_KIND = "run"
_OF_THE_STEPS = (
    *("env", "env_kwargs", "observation_space", "action_space", "max_episode_steps"),
    *("seed", "real_steps"),
)
_RESULTS = ("model", "weights", "policy.zip", "metrics.json", "report.html")
_VOUCHING = ("weights", "report.html", "metrics.json")
"""Each of these says that what came before it is whole, so they go first and arrive last."""


class RunFolder:
    """Writes nothing until `begin`, and holds the folder's lock until `stack` closes."""

    def __init__(self, path: storage.PathLike, resume: bool, stack: ExitStack) -> None:
        self.path, self._stack = Path(path), stack
        self.record: dict[str, Any] = {}
        if not storage.holds(self.path / "record", _KIND):
            self._require_vacant()
            return
        stack.enter_context(storage.locked(path))
        if not resume:
            raise InputError(
                f"{path} is in use by an earlier run; go on with it by resume=True, "
                "or choose another path"
            )
        self.record = storage.read(self.path / "record", _KIND)[0]

    def begin(self, settings: dict[str, Any]) -> None:
        """Record the settings of a new run, or check them against those of the earlier one."""
        if not self.record:
            self._stack.enter_context(storage.locked(self.path))
            self._require_vacant()
            self._update(
                settings=settings,
                versions=versions(),
                resumes=[],
                finished=False,
            )
            return
        old = self.record["settings"]
        budget = min(old["real_steps"], settings["real_steps"])
        if "polish" in old:  # format version 1, whose learner is gone: only its real steps go on
            old = settings | {name: old[name] for name in _OF_THE_STEPS}
        storage.require_same(self.path, old, settings | {"real_steps": budget})
        if changed := [k for k, v in versions().items() if v != self.record["versions"].get(k)]:
            warn(f"{self.path} began under another version of {', '.join(changed)}")
        if settings["real_steps"] > budget:
            if self.record["finished"]:
                self._keep_results(self.path / "earlier" / str(budget))
            self._update(settings=settings, finished=False)

    def restore(self, loop: Loop, collector: RunCollector) -> RunState:
        """The state to go on from. The collector must be recording."""
        state, ended = checkpoints.restore(self.path / "checkpoint", loop, collector)
        if not collector.stored:
            return state
        entry = {"real_steps": collector.stored, "repeated_steps": 0, "diverged": False}
        self._update(resumes=[*self.record["resumes"], entry])

        def report(repeated_steps: int, diverged: bool) -> None:
            entry.update(repeated_steps=repeated_steps, diverged=diverged)
            self._update()

        # A run that is extended has no uninterrupted twin to match, so it repeats nothing.
        if not ended or collector.steps < collector.stored:
            collector.rejoin(report)
        return state

    def save_round(self, state: RunState, last: bool) -> None:
        write_event(self.path / "tensorboard", state.rounds[-1])
        checkpoints.save(self.path / "checkpoint", state, last)

    def save_agent(self, run: Run) -> None:
        self._publish(write_agent, run, withdraw=_VOUCHING)

    def save_results(self, run: Run) -> None:
        self._publish(write_results, run, withdraw=())

    def finish(self) -> None:
        self._update(finished=True)

    def _keep_results(self, target: Path) -> None:
        """Copy a finished run's results, since more steps need not give a better policy."""
        if target.exists():
            return
        with storage.atomic(target) as draft:
            draft.mkdir()
            for name in _RESULTS:
                if (source := self.path / name).exists():
                    (shutil.copytree if source.is_dir() else shutil.copy2)(source, draft / name)

    def _publish(
        self, write: Callable[[Run, Path], None], run: Run, withdraw: tuple[str, ...]
    ) -> None:
        """Write to a draft, and then move its entries in place of those of an earlier budget."""
        with storage.drafting(self.path / "results") as draft:
            (draft / "old").mkdir(parents=True)
            (draft / "new").mkdir()
            write(run, draft / "new")
            made = {entry.name for entry in (draft / "new").iterdir()}
            names = [*sorted(made - set(_VOUCHING)), *(name for name in _VOUCHING if name in made)]
            for name in (*reversed(withdraw), *names):
                if (self.path / name).exists():
                    (self.path / name).rename(draft / "old" / name)
            for name in names:
                storage.publish(draft / "new" / name, self.path / name)

    def _update(self, **changes: Any) -> None:
        self.record |= changes
        storage.write(self.path / "record", _KIND, self.record, {}, overwrite=True)

    def _require_vacant(self) -> None:
        if not storage.vacant(self.path):
            raise InputError(f"{self.path} is in use; choose another path or remove it first")
