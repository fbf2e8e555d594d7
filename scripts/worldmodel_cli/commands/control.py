"""`worldmodel control`."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Columns, Data, Folder, Words, literal, shown
from worldmodel_cli.inputs import open_rollouts
from worldmodel_cli.learning import Network
from worldmodel_cli.outputs import chosen_or_new
from worldmodel_cli.tables import TableFlags, read_limits

if TYPE_CHECKING:
    from worldmodel import Rollouts

_FITTED = 0.8


@dataclass(frozen=True)
class Control:
    """Compare a predictive controller, in imagination, with a log's own.

    It fits a model to the first four fifths of the log, and replays the rest under the controller.
    --limits holds for actions and outputs alike.

    For example: worldmodel control log.csv --observations level --actions valve --track level=sp
    """

    data: Data
    """The plant's log: tables, or saved rollouts."""
    track: Columns = None
    """OUTPUT=SETPOINT for each controlled output, where the setpoint is a column or a number."""
    rates: Words = None
    """The most that an action may change in one step, as NAME=RATE."""
    smoothness: float = 1.0
    """The cost of moving an action. Higher values give calmer and slower control."""
    effort: Annotated[Literal["quick", "normal", "thorough"], shown()] = "normal"
    """Of the fit: quick, normal or thorough."""
    out: Folder = None
    """A new or empty folder for the model and the page. By default a new one under runs/."""
    seed: int = 0
    """The same seed gives the same model."""
    table: TableFlags = field(default_factory=TableFlags)
    model: Network = field(default_factory=Network)

    def run(self) -> None:
        if not self.track:
            raise UsageError("--track is required; write OUTPUT=SETPOINT")
        import worldmodel as wm
        import worldmodel_agents as wa
        from worldmodel.common import require_choice, require_number, storage
        from worldmodel.imagine import Constraints
        from worldmodel.reports import Banner, Section, write_page

        track, limits = _named(self.track), read_limits(self.table.limits or ())
        rates = {name: literal(text) for name, text in _named(self.rates or []).items()}
        columns = [text for text in track.values() if not isinstance(literal(text), int | float)]
        log = self._log(list(dict.fromkeys(columns)))
        fitted, held_out = log.split(_FITTED)
        logged = dict(
            zip(
                log.disturbance_codec.names,
                held_out.flat_inputs.T[log.action_codec.size :],
                strict=True,
            )
        )
        setpoints = {name: logged.get(text, [literal(text)]) for name, text in track.items()}
        fitted, held_out = (_without(part, columns) for part in (fitted, held_out))
        Constraints(log.observation_codec, log.action_codec, limits, rates)  # ahead of the fit
        require_number("smoothness", self.smoothness, positive=True)
        for name in track:
            require_choice("A name in track", name, log.observation_codec.names)

        with chosen_or_new(self.out, "control") as out:
            storage.require_free(out)
            settings: dict[str, Any] = self.model.fit_kwargs | {"device": self.model.device}
            model = wm.fit(fitted, self.model.checked_core(), self.effort, self.seed, **settings)
            model.save(out / "model")
            controller = wa.Controller(
                model, list(track), limits, rates, smoothness=self.smoothness
            )
            comparison = wa.compare(controller, held_out, setpoints)
            report = wm.stability(model, held_out, "quick", self.seed)
            blocks = [
                Banner(f"The model: {report.verdict.headline}"),
                *comparison.blocks(),
                Section("The model", report.blocks()),
            ]
            write_page(out / "control.html", "Predictive control beside the log's", blocks)
        print(comparison)
        print(f"Model's verdict: {report.verdict.headline}")
        print(f"Saved in {out}. Open {out / 'control.html'} to see the comparison.")

    def _log(self, setpoints: list[str]) -> Rollouts:
        """With the setpoints as disturbances. An output's limits are no bounds of its values."""
        table = self.table
        own = [w for w in table.limits or () if w.rpartition("=")[0] in (table.actions or ())]
        measured = [*(table.disturbances or ()), *setpoints]
        return open_rollouts(
            self.data, replace(table, limits=own or None, disturbances=measured or None)
        )


def _named(words: list[str]) -> dict[str, str]:
    pairs = dict(word.rpartition("=")[::2] for word in words)
    if len(pairs) < len(words) or not all([*pairs, *pairs.values()]):
        raise UsageError(f"can't read {' '.join(words)!r}; write NAME=VALUE, once for each name")
    return pairs


def _without(log: Rollouts, setpoints: list[str]) -> Rollouts:
    """The setpoints don't act on the plant, so the model must not read them."""
    import numpy as np
    from gymnasium.spaces import Box

    from worldmodel.data import Codec

    if not setpoints:
        return log
    kept = ~np.isin(log.disturbance_codec.names, setpoints)
    names = np.array(log.disturbance_codec.names)[kept].tolist()
    return replace(
        log,
        disturbance_codec=Codec(
            Box(-np.inf, np.inf, (len(names),), np.float64), names, "disturbance"
        ),
        flat_disturbances=np.asarray(log.flat_disturbances)[:, kept] if names else None,
        table=log.table and log.table | {"disturbances": names},
    )
