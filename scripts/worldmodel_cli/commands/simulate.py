"""`worldmodel simulate`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from worldmodel_cli.flags import Data, Device, Model
from worldmodel_cli.inputs import open_model
from worldmodel_cli.outputs import require_new_file
from worldmodel_cli.tables import TableFlags

if TYPE_CHECKING:
    from worldmodel import WorldModel
    from worldmodel.data import ActionLog, Codec

_TRAJECTORIES = 8192
"""At most this many are simulated at once, which bounds the memory."""


@dataclass(frozen=True)
class Simulate:
    """Replay an action log through a model, and write its predictions.

    Each observation column gets NAME, NAME_lower and NAME_upper. Tables are read as the model's
    own data was, unless a table flag says otherwise.

    For example: worldmodel simulate model plan.csv --context 10 --out predicted.csv
    """

    model: Model
    """A model's folder, or a run's."""
    data: Data
    """Tables, saved rollouts, run folders or Minari ids."""
    context: int
    """The rows of observations that start each record. The rest are predicted from inputs."""
    out: Annotated[str, tyro.conf.arg(metavar="FILE")]
    """A new .csv, .tsv or .parquet file."""
    level: float = 0.9
    """The share of real values that an interval should hold."""
    samples: int = 100
    """The random trajectories behind each interval. 0 writes no intervals."""
    seed: int = 0
    """The same seed gives the same intervals."""
    device: Device = "cpu"
    """Where the model computes, such as cuda or cuda:1."""
    table: TableFlags = field(default_factory=TableFlags)

    def run(self) -> None:
        from worldmodel.data import Codec, open_replays
        from worldmodel.data.tables import PARQUET, write_predictions

        require_new_file(self.out, ".csv", ".tsv", *PARQUET)
        model = open_model(self.model).to(self.device)
        options = self.table.options_for(model)
        codecs = model.observation_codec, model.action_codec, model.disturbance_codec
        replays = open_replays(self.data, self.context, *codecs, **options)
        found: dict[int, tuple[Any, ...]] = {}
        for batch in _batches(replays, max(1, _TRAJECTORIES // max(1, self.samples))):
            found |= zip(batch, self._predict(model, [replays[i] for i in batch]), strict=True)
        bands = zip(*(found[i] for i in range(len(replays))), strict=True)
        named = Codec(model.observation_space, options["observations"])
        write_predictions(self.out, replays, named, *bands)
        rows = sum(len(replay.labels) for replay in replays)
        print(f"Wrote {rows:,} predicted rows to {self.out}.")

    def _predict(self, model: WorldModel, batch: Sequence[ActionLog]) -> Iterator[tuple[Any, ...]]:
        """For each record: its prediction, and then any lower and upper ends."""
        codec = model.observation_codec
        observations = _stack(codec, [replay.observations for replay in batch])
        actions = _stack(model.action_codec, [replay.actions for replay in batch])
        given: dict[str, Any] = {}
        if model.disturbance_codec.size:
            given["disturbances"] = _stack(model.disturbance_codec, [r.disturbances for r in batch])
        ends: tuple[Any, ...] = ()
        if self.samples:
            ends = model.intervals(
                observations, actions, self.level, self.samples, self.seed, **given
            )
        bands = model.simulate(observations, actions, **given), *ends
        return zip(*(map(codec.unpack, codec.pack(band, 2)) for band in bands), strict=True)


def _batches(replays: Sequence[ActionLog], size: int) -> Iterator[list[int]]:
    """The indices of records of equal length, up to `size` at a time."""
    groups = defaultdict(list)
    for index, replay in enumerate(replays):
        groups[len(replay.labels)].append(index)
    for group in groups.values():
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _stack(codec: Codec, records: Sequence[Any]) -> Any:
    """`np.stack`, also for the members of a Dict or Tuple space."""
    import numpy as np

    return codec.unpack(
        np.stack([codec.pack(record, 1, missing=True) for record in records]), clip=False
    )
