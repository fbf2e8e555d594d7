"""The built wheel does the main job away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {"worldmodel", "worldmodel_agents", "worldmodel_cli", "worldmodel_envs"}


def run(*words, folder):
    bare = {"HOME": str(Path.home())}  # no PYTHONPATH that could lead back to the checkout
    done = subprocess.run(words, cwd=folder, env=bare, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, folder=ROOT)
    return next(folder.glob("*.whl"))


def test_it_holds_the_four_typed_packages_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == PACKAGES
    assert {f"{package}/py.typed" for package in PACKAGES} <= set(names)


def test_the_main_job_runs_from_it(wheel, tmp_path):
    place = tmp_path / "venv"
    venv.create(place, symlinks=True)
    python = place / "bin" / "python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, folder=tmp_path)
    # This lends the dependencies, but not the .pth file among them that leads to the checkout.
    next(place.glob("lib/*/site-packages")).joinpath("lent.pth").write_text(
        sysconfig.get_path("purelib")
    )
    for package in PACKAGES:
        code = f"import importlib.util as u; print(u.find_spec('{package}').origin)"
        assert run(python, "-c", code, folder=tmp_path).startswith(str(place))

    job = (
        "train worldmodel/SIR-v0 --real-steps 40 --out run --rounds 1 --eval-episodes 2 "
        "--imagined-steps 128 --fit-kwargs updates=3"
    )
    assert "Real return:" in run(place / "bin" / "worldmodel", *job.split(), folder=tmp_path)
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["real_steps"] == 40
    assert "worldmodel/SIR-v0" in (tmp_path / "run" / "report.html").read_text("utf-8")
