"""Writes the fixtures that the current format version lacks, and records their predictions.

Run it from the root, as `PYTHONPATH=tests python tests/formats/make_fixtures.py`.
"""

import json
from pathlib import Path

import stored_models
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing
from worldmodel.common.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "fixtures" / f"v{FORMAT_VERSION}"


def record(path, figures):
    path.with_suffix(".json").write_text(json.dumps(figures, indent=1) + "\n")


def make_run(path):
    run = wa.train(
        Homing,
        20,
        core=stored_models.CASES["simplex"][0],
        eval_episodes=2,
        **BRIEF | {"fit_kwargs": stored_models.TINY, "memory": True},
        algo_kwargs={"policy_kwargs": {"net_arch": [4]}},
    )
    run.save(path)
    for name in ("policy.zip", "report.html"):  # large, and never read back
        (path / name).unlink()
    record(path, stored_models.run_predictions(run))


if __name__ == "__main__":
    for name in stored_models.CASES:
        if not (path := FOLDER / f"model-{name}").exists():
            stored_models.model(name).save(path)
            record(path, stored_models.predictions(stored_models.model(name)))
    if not (FOLDER / "run").exists():
        make_run(FOLDER / "run")
