"""`worldmodel export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from worldmodel_cli.flags import Model, shown
from worldmodel_cli.inputs import open_model
from worldmodel_cli.outputs import require_new_file


@dataclass(frozen=True)
class Export:
    """Write a policy or a model's step as ONNX, to run without worldmodel.

    It needs the onnx extra.

    For example: worldmodel export runs/Pendulum-v1-1 --out policy.onnx
    """

    model: Model
    """A run's folder, or a model's."""
    out: Annotated[str, tyro.conf.arg(metavar="FILE")]
    """A new .onnx file."""
    part: Annotated[Literal["policy", "model"] | None, shown()] = None
    """By default a run gives its policy, and a model its step."""

    def run(self) -> None:
        import worldmodel as wm
        from worldmodel.common import storage

        require_new_file(self.out, ".onnx")
        is_run = storage.holds(Path(self.model) / "model", "model")
        part = self.part or ("policy" if is_run else "model")
        if part == "policy":
            import worldmodel_agents as wa

            wa.export_onnx(wa.load_run(self.model), self.out)
        else:
            wm.export_onnx(open_model(self.model), self.out)
        print(f"Wrote the {part} to {self.out}.")
