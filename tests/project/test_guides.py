"""The code in the README and the docs runs as it is printed."""

import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest

from worldmodel_cli import execute
from worldmodel_cli.parsing import parse

ROOT = Path(__file__).parents[2]
SHORTER = {
    "train": "--rounds 1 --imagined-steps 3000 --fit-kwargs updates=60",
    "train-offline": "--imagined-steps 3000",
}
"""Less training than the default, which these easy tasks don't need."""


def blocks(page):
    return re.findall(
        r"^```(python|sh|bash|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    )


def commands(code):
    lines = (line.removeprefix("$ ") for line in code.replace("\\\n", "").splitlines())
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("worldmodel ")
    ]


def follow(guide):
    """Run the guide's blocks in order, and give the names that they define."""
    names = {}
    for language, code in blocks(ROOT / "docs" / guide):
        if language != "python":
            for words in commands(code):
                assert execute([*words, *SHORTER.get(words[0], "").split()]) == 0
        elif module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
        else:
            exec(code, names)
    return names


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    yield
    gym.registry.pop("Tank-v0", None)
    for module in ("tank", "goals"):
        sys.modules.pop(module, None)


def test_my_environment():
    names = follow("my-environment.md")
    assert names["observation"][0] == pytest.approx(1, abs=0.15)
    assert Path("tank-stability.html").is_file()


def test_my_log():
    names = follow("my-log.md")
    assert names["error"] < 0.02 and names["action"][0] > 0.7
    predicted, real = pd.read_csv("predicted.csv"), names["log"][10:]
    assert abs(predicted.level.to_numpy() - real.level.to_numpy()).mean() < 0.02


@pytest.mark.parametrize("page", ["data", "environments", "fitting"])
def test_the_examples_on_a_reference_page_run(page, tmp_path, monkeypatch):
    """The other pages are tested with their subject, take minutes, or need a cluster."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for name in ("plant.csv", "other.csv"):
        Path(name).write_text("t,level,valve\n0,1.5,0\n1,1.25,1\n2,2.5,0\n")
    names = {}
    for language, code in blocks(ROOT / "docs" / f"{page}.md"):
        if language == "python":
            exec(code, names)
    assert names.keys() & {"model", "rollouts", "env"}


def test_the_readmes_example(capsys):
    example = next(code for language, code in blocks(ROOT / "README.md") if language == "python")
    exec(example, names := {})
    assert names["run"].evaluation.mean > -600  # acting at random gives about -1,200
    assert "95% interval" in capsys.readouterr().out and any(Path().glob("*.html"))


def test_every_command_in_the_docs_parses():
    found = [
        words
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for language, code in blocks(page)
        for words in commands(code)
        if language != "python" and not {"--help", "--version", "--config"} & set(words)
    ]
    assert len(found) > 10
    for words in found:
        if "--resume" not in words:  # the rest of its settings are in a folder
            parse(words)
