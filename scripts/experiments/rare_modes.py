"""The router's held-out likelihood of a rare mode: for each top K, and with and without growth."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd
import tyro

import worldmodel as wm
from lab.fits import Options, fitted
from lab.output import panels, print_table, save_results, with_range
from lab.scores import likelihood_gaps
from lab.states import largest_jacobian, router_of
from lab.systems import SWITCHING, System, held_out
from switching_forecasts import RECIPE, ROUTER
from worldmodel.analysis.branches import lipschitz_bounds

TOP_KS = range(1, ROUTER.branches + 1)
STARTS, CAP = (1, 2), 6


def arms(system: System, seed: int, options: Options) -> Iterator[tuple[str, int, wm.WorldModel]]:
    """Each model, after its arm and its K or its number of branches at the start."""

    def fit(**changes: Any) -> wm.WorldModel:
        return fitted(system, replace(ROUTER, **changes), RECIPE, seed, options)

    for k in TOP_KS:
        yield "trained", k, fit(top_k=k)
    for k in TOP_KS[:-1]:
        model = fit(top_k=ROUTER.branches)
        router_of(model).settings = replace(ROUTER, top_k=k)
        yield "truncated", k, model
    for start in STARTS:
        # No share exceeds 1. A lower cap would stop growth too, but with other initial weights.
        yield "fixed", start, fit(branches=start, max_branches=CAP, overflow_share=1.0)
        yield "growing", start, fit(branches=start, max_branches=CAP)


def measure(options: Options) -> Iterator[dict[str, Any]]:
    for system, seed in product(SWITCHING, options.seeds):
        for arm, size, model in arms(system, seed, options):
            yield {
                "system": system.name,
                "arm": arm,
                "size": size,
                "seed": seed,
                **likelihood_gaps(model, system, seed)._asdict(),
                "branches": int(router_of(model).active),
                "bound": lipschitz_bounds(router_of(model)).max(),
                "jacobian": largest_jacobian(model, held_out(system, seed)),
            }


def tabulate(top_k: pd.DataFrame, growth: pd.DataFrame) -> None:
    names = [system.name for system in SWITCHING]
    print_table(
        ["Router", "K", *(f"{name}: {gap}" for name in names for gap in ("all", "rare mode"))],
        (
            [arm, k]
            + [
                cell
                for _, one in own.groupby("system")
                for cell in (f"{one.gap.median():.3f}", with_range(one.rare_gap, 2))
            ]
            for (arm, k), own in top_k.groupby(["arm", "size"])
        ),
    )
    header = ["System", "Start", "Router", "Branches at the end", "Gap", "Rare-mode gap"]
    print_table(
        [*header, "Covered", "Jacobian bound", "Largest Jacobian"],
        (
            [
                *key,
                ", ".join(map(str, own.branches)),
                f"{own.gap.median():.3f}",
                with_range(own.rare_gap, 2),
                f"{own.rare_covered.median():.0%}",
                *own[["bound", "jacobian"]].max(),
            ]
            for key, own in growth.groupby(["system", "size", "arm"])
        ),
    )


def plot(top_k: pd.DataFrame, growth: pd.DataFrame, options: Options) -> None:
    parts = (top_k, "K"), (growth, "Branches at the start")
    with panels("rare_modes", options, 4) as row:
        for axes, ((results, label), system) in zip(row, product(parts, SWITCHING), strict=True):
            own = results[results.system == system.name]
            for shift, (arm, one) in zip((-0.08, 0.08), own.groupby("arm"), strict=True):
                axes.scatter(one["size"] + shift, one.rare_gap, s=16, label=arm)
            axes.set(title=f"Switching {system.name}", xlabel=label, xticks=own["size"].unique())
            axes.set(xmargin=0.25, ylim=(0, 1.35 * own.rare_gap.max()))
            axes.legend(loc="upper center", ncols=2, handletextpad=0, columnspacing=0.5)
        row[0].set(ylabel="Rare-mode gap (nats), each seed")


def main(options: Options) -> None:
    results = save_results("rare_modes", list(measure(options)), options)
    grown = results.arm.isin(["fixed", "growing"])
    tabulate(results[~grown], results[grown])
    plot(results[~grown], results[grown], options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
