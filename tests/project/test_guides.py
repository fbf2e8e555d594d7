"""The code in the README and the docs runs as it is printed."""

import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import worldmodel as wm
from worldmodel_cli import execute
from worldmodel_cli.parsing import parse

ROOT = Path(__file__).parents[2]
SHORTER = {
    "train": "--rounds 1 --imagined-steps 3000 --fit-kwargs updates=60",
    "control": "--fit-kwargs updates=60",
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


def test_my_controller():
    names = follow("my-controller.md")
    assert names["heat"] == pytest.approx(45, abs=0.1) and Path("study/control.html").is_file()


def test_optimising():
    assert max(map(abs, follow("optimising.md")["speeds"][-10:])) < 1


def examples(page):
    """Run a reference page's Python. The other pages are tested with their subject, or are slow."""
    names = {}
    for language, code in blocks(ROOT / "docs" / page):
        if language == "python":
            exec(code, names)
    return names


def test_the_examples_on_data(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for name in ("plant.csv", "other.csv"):
        Path(name).write_text("t,level,valve\n0,1.5,0\n1,1.25,1\n2,2.5,0\n")
    names = examples("data.md")
    assert names["held_out"][0].observations.ravel().tolist() == [1.5, 1.25, 2.5]
    collected = wm.collect("CartPole-v1", steps=500, seed=0)
    np.testing.assert_array_equal(names["rollouts"].flat_observations, collected.flat_observations)


def test_the_examples_on_environments():
    names = examples("environments.md")
    assert names["observation"] == pytest.approx([-1.2])
    np.testing.assert_allclose(names["observations"].sum(1), np.ones(1024), atol=1e-5)


def test_the_example_on_fitting():
    names = examples("fitting.md")
    real = names["observations"][:, 5:25]
    assert np.abs(names["predicted"] - real).mean() < 0.05
    assert ((names["low"] <= names["predicted"]) & (names["predicted"] <= names["high"])).all()
    again = names["model"].simulate(names["observations"][:, :5], names["actions"][:, :24])
    np.testing.assert_array_equal(again, names["predicted"])


def test_the_example_on_intervals():
    names = examples("intervals.md")
    real = names["observations"][:, 10:60]
    assert np.maximum(names["low"] - real, real - names["high"]).max() < 0.02
    assert (names["high"] - names["low"]).mean() < 0.05 and not names["model"].blind_spots
    assert names["response"].gain[0, 0] > 0  # an intervention leaves more people susceptible


def test_the_readmes_example(capsys):
    example = next(code for language, code in blocks(ROOT / "README.md") if language == "python")
    exec(example, names := {})
    run, printed = names["run"], capsys.readouterr().out
    assert run.evaluation.mean > -300  # acting at random gives about -1,200
    assert str(run.evaluation) in printed and run.model.certificate().summary in printed
    assert re.search(r"Trust this model for [1-9]", Path("stability.html").read_text("utf-8"))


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
