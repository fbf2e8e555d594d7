"""One file for each subcommand: a dataclass of its arguments, with a `run` method."""

from worldmodel_cli.commands.collect import Collect
from worldmodel_cli.commands.control import Control
from worldmodel_cli.commands.envs import Envs
from worldmodel_cli.commands.evaluate import Evaluate
from worldmodel_cli.commands.export import Export
from worldmodel_cli.commands.fit import Fit
from worldmodel_cli.commands.simulate import Simulate
from worldmodel_cli.commands.stability import Stability
from worldmodel_cli.commands.sweep import Sweep
from worldmodel_cli.commands.train import Train
from worldmodel_cli.commands.train_offline import TrainOffline

COMMANDS: dict[str, type] = {
    "train": Train,
    "train-offline": TrainOffline,
    "evaluate": Evaluate,
    "collect": Collect,
    "fit": Fit,
    "simulate": Simulate,
    "stability": Stability,
    "control": Control,
    "sweep": Sweep,
    "export": Export,
    "envs": Envs,
}
