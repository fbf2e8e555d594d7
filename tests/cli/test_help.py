import inspect
import re
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import pytest

import worldmodel_agents as wa
from worldmodel.cores import NAMED_CORES
from worldmodel.data.tables.options import TableOptions
from worldmodel_cli.commands import COMMANDS
from worldmodel_cli.learning import CoreName, Training
from worldmodel_cli.parsing import parse
from worldmodel_cli.settings_file import hints
from worldmodel_cli.tables import TableFlags

MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"


def test_help_and_usage_errors_import_nothing_slow():
    code = """
import contextlib, sys
from worldmodel_cli import execute
from worldmodel_cli.commands import COMMANDS
for words in [["--help"], ["fit"], *([name, "--help"] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        execute(words)
print(sorted({"torch", "numpy", "gymnasium", "pandas"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.count("usage: worldmodel") == len(COMMANDS) + 1
    assert done.stdout.splitlines()[-1] == "[]"


def test_the_introduction_lists_every_command(cli):
    assert re.findall(r"^  ([\w-]+) +[A-Z]", cli.ok(""), re.M) == list(COMMANDS)
    assert cli.ok("--version") == f"worldmodel {version('worldmodel')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(cli, name):
    example = re.search(r"For example: worldmodel (.*)", cli.ok(f"{name} --help"))[1]
    assert type(parse(example.split())) is COMMANDS[name]


def test_the_flags_match_the_library():
    """They are written out again, because reading them from it would make the help slow."""
    parameters = inspect.signature(wa.train).parameters
    library = {*parameters, *(field.name for field in fields(wa.Learning))}
    python_only = {"callback", "encoder", "on_round", "on_start", "progress", "settings"}
    assert hints(COMMANDS["train"]).keys() - {"config", "core_kwargs"} == library - python_only
    for name in ("real_steps", "eval_episodes", "eval_seed"):
        assert getattr(Training(), name) == parameters[name].default
    assert COMMANDS["train"]("ENV").model.core == parameters["core"].default
    assert hints(TableFlags).keys() == {field.name for field in fields(TableOptions)}
    assert set(get_args(CoreName)) == NAMED_CORES.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_command_and_flag(cli, name):
    manual = MANUAL.read_text()
    flags = {"--" + setting.replace("_", "-") for setting in hints(COMMANDS[name])}
    shown = set(re.findall(r"│ (--[\w-]+)", cli.ok(f"{name} --help"))) & flags
    assert f"## {name}\n" in manual
    assert shown - set(re.findall(r"--[\w-]+", manual)) == set()
