"""The flags that say how tables are read."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Column, Columns, Number, Switch, Text, Words

if TYPE_CHECKING:
    from worldmodel import WorldModel


@dataclass(frozen=True)
class TableFlags:
    """How tables are read. A row holds an observation and the action taken on it."""

    observations: Columns = None
    """The observation columns."""
    actions: Columns = None
    """The action columns, if there are any."""
    reward: Column = None
    """The column of rewards."""
    episode: Column = None
    """A column of labels. Rows with the same label form a record."""
    termination: Column = None
    """A column of 0 and 1, or true and false."""
    time: Column = None
    """A column of numbers or stamps. Without it, gaps can't be seen."""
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

    def options(self) -> dict[str, Any]:
        """The flags that were given, as options of `Rollouts.from_csv`. Empty text unsets one."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return {key: None if value == "" else value for key, value in given.items()}

    def options_for(self, model: WorldModel) -> dict[str, Any]:
        """The options that read the model's own data, with these flags on top."""
        own = model.table or {
            "observations": model.observation_codec.elements,
            "actions": model.action_codec.elements,
            "observation_space": model.observation_space,
            "action_space": model.action_space,
        }
        options = own | self.options()
        for role in ("observations", "actions"):
            ours, theirs = own[role], options[role]
            moved = any(a != b and b in ours for a, b in zip(ours, theirs, strict=False))
            if moved or len(ours) != len(theirs):
                raise UsageError(
                    f"the model's {role} are {ours}; give --{role} one column for each, in order"
                )
        return options
