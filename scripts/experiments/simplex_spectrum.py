"""The trained companion matrices' spectra, and how their modes' differences scale with |λ − 1|."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import tyro

import predictors
import worldmodel as wm
from lab.fits import Options
from lab.output import panels, print_table, save_results, with_range
from lab.rates import difference_slopes, mode_differences
from lab.states import along
from lab.systems import held_out
from worldmodel.analysis import companion
from worldmodel.analysis.samples import in_float64
from worldmodel.cores import SimplexCore
from worldmodel.cores.base import scan
from worldmodel.reports.charts import COLOURS, GREY, INK

POWERS = 10_000
TOLERANCE = 1e-6
RUNS, STEPS = 4, 100
SLOPES = "free_first", "free_second", "driven_first", "driven_second"


def free_buffers(core: SimplexCore, seed: int) -> np.ndarray:
    """`(RUNS, STEPS, memory, width)`: the core's recurrence with no input, from random starts."""
    settings = replace(core.settings, input="autonomous")
    free = in_float64(settings.build(input_size=1))
    free.lag_weights.copy_(core.lag_weights.detach())
    start = np.random.default_rng(seed).normal(size=(1, RUNS, settings.memory, settings.width))
    _, buffers = scan(free.bind()[1], (torch.empty(0),) * (STEPS - 1), torch.from_numpy(start))
    return torch.stack(buffers, 2)[0].numpy()


def measure(options: Options) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Each model's figures, and the arrays behind them."""
    for driven in (False, True):
        for settings in predictors.cores(driven):
            if not isinstance(settings, wm.Simplex):
                continue
            for system, horizon, seed, model in predictors.models(options, settings, driven):
                if model is None:
                    continue
                core = model.network.core
                assert isinstance(core, SimplexCore)
                alpha = companion.coefficients(core)[0]
                arrays = {"eigenvalues": companion.spectrum(alpha)}
                row = {
                    "core": settings.name,
                    "input": settings.input,
                    "memory": settings.memory,
                    "system": system.name,
                    "horizon": horizon,
                    "seed": seed,
                    "radius_excess": np.abs(arrays["eigenvalues"]).max() - 1,
                    "unit_error": np.abs(arrays["eigenvalues"] - 1).min(-1).max(),
                    "power_excess": companion.power_norms(alpha, POWERS).max() - 1,
                }
                buffers = {"free": free_buffers(core, seed)} if settings.constrained else {}
                if settings.constrained and driven:
                    states = along(model, held_out(system, seed), STEPS).states
                    buffers["driven"] = states[0, :RUNS].numpy()
                for kind, values in buffers.items():
                    arrays[kind] = mode_differences(alpha, values)
                    row[f"{kind}_first"], row[f"{kind}_second"] = difference_slopes(arrays[kind])
                yield row, arrays


def tabulate(results: pd.DataFrame) -> None:
    checks = ["radius_excess", "unit_error", "power_excess"]
    print_table(
        ["Core", "Models that pass", "Spectral radius − 1", "Distance from 1", "max ‖Cᵏ‖∞ − 1"],
        (
            [core, f"{(own[checks] <= TOLERANCE).all(axis=1).sum()} of {len(own)}"]
            + [own[check].max() for check in checks]
            for core, own in results.groupby("core")
        ),
    )
    print_table(
        ["Input", *(key.replace("_", ", ").capitalize() for key in SLOPES)],
        (
            [form, *(with_range(own[key], 2) for key in SLOPES)]
            for form, own in results[results.core == "simplex"].groupby("input", sort=False)
        ),
    )


def plot(measured: list[tuple[dict[str, Any], dict[str, np.ndarray]]], options: Options) -> None:
    def pooled(core: str, key: str) -> list[np.ndarray]:
        shown = {"core": core, "input": "convex", "horizon": 50, "seed": options.seeds[0]}
        return [arrays[key] for row, arrays in measured if shown.items() <= row.items()]

    with panels("simplex_spectrum", options, 3) as (plane, *sides):
        for core, colour in (("companion", GREY), ("simplex", COLOURS[0])):
            values = np.concatenate(pooled(core, "eigenvalues"), axis=None)
            plane.scatter(values.real, values.imag, s=2, color=colour, lw=0, label=core)
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        plane.plot(circle.real, circle.imag, color=INK, lw=0.7)
        plane.set(aspect="equal", title="Eigenvalues", xlabel="Re λ", ylabel="Im λ")
        plane.legend(markerscale=4, loc="center", handletextpad=0)
        for axes, kind, title in zip(
            sides, ("free", "driven"), ("Input off", "Driven by real data"), strict=True
        ):
            distance, *amplitudes = np.exp(np.concatenate(pooled("simplex", kind), 1))
            ends = np.array([distance.min(), distance.max()])
            for order, name in enumerate(("first", "second")):
                axes.scatter(distance, amplitudes[order], s=5, lw=0, label=f"{name} difference")
                axes.plot(ends, ends ** (order + 1), color=INK, lw=0.7)
            axes.set(xscale="log", yscale="log", title=title, xlabel="|λ − 1|")
        sides[0].set(ylabel="Amplitude relative to the mode's")
        sides[0].legend(markerscale=3, handletextpad=0)


def main(options: Options) -> None:
    measured = list(measure(options))
    tabulate(save_results("simplex_spectrum", [row for row, _ in measured], options))
    plot(measured, options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
