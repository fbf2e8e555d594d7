"""All that the packages import is declared. import-linter holds their layers, in `make lint`."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
FOLDERS = {
    Path(folder).name: ROOT / folder
    for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
}


def imports(package):
    """The top-level names that a package imports anywhere, apart from itself and Python's own."""
    found = set()
    for file in FOLDERS[package].rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add(node.module)
    return {name.partition(".")[0] for name in found} - {package, *sys.stdlib_module_names}


def distributions(requirements):
    return {re.match(r"[\w-]+", text)[0].lower().replace("_", "-") for text in requirements}


def test_the_environments_need_only_numpy_and_gymnasium():
    assert imports("worldmodel_envs") == {"numpy", "gymnasium"}


def test_every_import_is_declared_and_pinned():
    project, owners = PROJECT["project"], packages_distributions()
    extras = [text for extra in project["optional-dependencies"].values() for text in extra]
    declared = distributions([*project["dependencies"], *extras]) - {"worldmodel"}
    for name in set().union(*map(imports, FOLDERS)) - FOLDERS.keys():
        assert distributions(owners.get(name, [name])) & declared, (
            f"{name} is not in pyproject.toml"
        )
    assert declared <= distributions((ROOT / "constraints.txt").read_text().splitlines()[1:])


def test_importing_loads_no_layer_above_and_no_extra():
    code = """
import sys
for package, absent in [
    ("worldmodel_envs", {"torch", "worldmodel"}),
    ("worldmodel", {"stable_baselines3", "worldmodel_agents"}),
    ("worldmodel_agents", {"minari", "onnx", "onnxruntime", "ray", "sb3_contrib"}),
]:
    __import__(package)
    print(package, *absent & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["worldmodel_envs", "worldmodel", "worldmodel_agents"]
