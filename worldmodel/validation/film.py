"""Imagined pictures beside real ones."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from worldmodel.fitting.dataset import Dataset
from worldmodel.model.forecast import Forecast
from worldmodel.model.model import WorldModel
from worldmodel.model.vision import PictureCodec
from worldmodel.reports import Block, Chart, Section, Table, Text
from worldmodel.validation.verdict import Finding
from worldmodel.validation.windows import ForecastWindows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS = 0, 1, 2, 3, 5, 8, 12, 20
_WINDOWS, _STRIPS = 32, 2


@dataclass(frozen=True)
class Film:
    """The pictures' errors, where 1 is that of a still background and 0 is none.

    Pixels that never change count for nothing, so a small moving object decides the figure.
    """

    steps: list[int]
    """How far ahead each error is. At 0 a real frame is only encoded and decoded."""
    errors: list[float]

    def finding(self) -> Finding:
        error = self.errors[1]
        text = f"One step ahead, its pictures have {error:.2g} of the error of a still background."
        if error < 0.6:
            return "pass", text
        return "fail" if error >= 1 else "caution", f"{text} It misses much of what moves."


def measure_film(
    model: WorldModel, dataset: Dataset, windows: ForecastWindows
) -> tuple[Film, Section]:
    """The errors, and a page's section with them and a few strips."""
    codec, frames = model.observation_codec, dataset.rollouts.frames
    assert isinstance(codec, PictureCodec) and frames is not None
    windows = windows.take(np.argsort(-windows.valid.sum(1), kind="stable")[:_WINDOWS])
    steps = [step for step in _STEPS if step <= windows.valid.sum(1).min()]
    actions = windows.actions[:, : windows.known + steps[-1]]
    context = windows.context[0]
    path = np.concatenate([context[:, -1:], Forecast(model, context, actions).expected], 1)
    imagined = codec.drawn(path[:, steps, codec.raw.size :])
    first = windows.steps[:, :1]
    real = frames[dataset.row(first) + steps]

    background = np.median(frames[:: 1 + len(frames) // 200], 0).astype(np.float32)
    ours, still = (
        np.square(real - shown).sum((0, 2)) for shown in (imagined.astype(np.float32), background)
    )
    film = Film(steps, (ours / np.maximum(still, 1)).tolist())
    picture = codec.raw.pictures[0]

    def draw(row: int, axes: Axes) -> None:
        strips: Any = (
            [picture.rgb(f[: picture.count]) for f in side[row]] for side in (real, imagined)
        )
        height, width = picture.sides
        axes.imshow(np.vstack([np.hstack(strip) for strip in strips]))
        axes.set_xticks((np.arange(len(steps)) + 0.5) * width, map(str, steps))
        axes.set_yticks([height / 2, 1.5 * height], ["real", "imagined"])
        axes.grid(False)

    shown = np.unique(np.linspace(0, len(real) - 1, _STRIPS).astype(int))
    blocks: list[Block] = [
        *(Chart("Film strip", partial(draw, row), "steps ahead", wide=True) for row in shown),
        Table(["Steps ahead", *map(str, steps)], [["Error in the pixels", *film.errors]]),
        Text(" ".join(str(Film.__doc__).split()), muted=True),
    ]
    return film, Section("Real and imagined pictures", blocks)
