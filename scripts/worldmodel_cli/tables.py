"""The flags that say how tables are read."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Column, Columns, Number, Switch, Text, Words

if TYPE_CHECKING:
    from worldmodel import Rollouts, WorldModel
    from worldmodel.data import Codec


@dataclass(frozen=True)
class TableFlags:
    """How tables are read. A row holds an observation and the action taken on it."""

    observations: Columns = None
    """The observation columns."""
    actions: Columns = None
    """The action columns, if there are any."""
    disturbances: Columns = None
    """Inputs that are measured, not chosen. In other data, keys or columns of the observation."""
    reward: Column = None
    """The column of rewards."""
    episode: Column = None
    """A column of labels. Rows with the same label form a record."""
    termination: Column = None
    """A column of 0 and 1, or true and false."""
    time: Column = None
    """A column of numbers or stamps. Without it, gaps can't be seen."""
    tag: Column = None
    """In a table with one reading a row, the column that names the reading."""
    value: Column = None
    """In such a table, the column that holds the reading."""
    discrete: Columns = None
    """Columns of whole numbers. By default, the actions that are only ever 0 or 1."""
    limits: Words = None
    """Ranges, as NAME=LOW:HIGH with either side optional. An action's default is its range."""
    same_row_inputs: Switch = None
    """A row's action already acts on that row's observation."""
    reward_on_arrival: Switch = None
    """A row's reward belongs to the step that led to that row."""
    time_step: Number = None
    """The sampling interval, in seconds for stamps. Inferred by default."""
    time_format: Text = None
    """A strptime format, for dates whose day and month could be swapped."""
    missing: Words = None
    """Further spellings of a missing value, such as -999."""
    delimiter: Text = None
    """One character. Inferred by default."""
    decimal: Text = None
    """The decimal mark, "." or ",". Inferred by default."""
    encoding: Text = None
    """The text encoding. UTF-8 by default."""
    sheet: Text = None
    """The sheet of a workbook that has several."""

    def options(self) -> dict[str, Any]:
        """The flags that were given, as options of `Rollouts.from_csv`. Empty text unsets one."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        if self.limits is not None:
            given["limits"] = read_limits(self.limits)
        return {key: None if value == "" else value for key, value in given.items()}

    def options_for(self, model: WorldModel) -> dict[str, Any]:
        """The options that read the model's own data, with these flags on top."""
        from worldmodel.data import stored_table

        own: dict[str, Any] = {role: codec.elements for role, codec in _codecs(model).items()}
        own |= stored_table(model.table) or {
            "observation_space": model.observation_space,
            "action_space": model.action_space,
        }
        options = own | self.options()
        renamed: dict[str, str] = {}
        for role in _codecs(model):
            ours, theirs = own[role], options[role]
            moved = any(a != b and b in ours for a, b in zip(ours, theirs, strict=False))
            if moved or len(ours) != len(theirs):
                raise UsageError(
                    f"the model's {role} are {ours}; give --{role} one column for each, in order"
                )
            renamed |= zip(ours, theirs, strict=True)
        discrete = [renamed[name] for name in own.get("discrete", ())]
        limits = {renamed[name]: pair for name, pair in own.get("limits", {}).items()}
        return own | {"discrete": discrete, "limits": limits} | self.options()

    def rollouts_for(self, model: WorldModel, sources: Sequence[str]) -> Rollouts:
        """Data for a model. Columns that a flag names take the names of those they stand for."""
        from worldmodel.data import Codec, open_data

        data = open_data(sources, **self.options_for(model))
        named: dict[str, Any] = {
            f"{codec.role}_codec": Codec(_codecs(data)[role].space, codec.elements, codec.role)
            for role, codec in _codecs(model).items()
            if data.table is not None and getattr(self, role)
        }
        return replace(data, **named)


def read_limits(words: Sequence[str]) -> dict[str, tuple[float | None, float | None]]:
    """The ranges in words such as `valve=0:1` and `level=:2`."""
    limits = {}
    for word in words:
        name, _, sides = word.rpartition("=")
        try:
            low, high = (float(side) if side else None for side in sides.split(":"))
        except ValueError:
            name = ""
        if not name or name in limits:
            raise UsageError(f"can't read {word!r}; write NAME=LOW:HIGH, once for each name")
        limits[name] = low, high
    return limits


def _codecs(owner: WorldModel | Rollouts) -> dict[str, Codec]:
    codecs = owner.observation_codec, owner.action_codec, owner.disturbance_codec
    return {f"{codec.role}s": codec for codec in codecs}
