"""`worldmodel sweep`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from worldmodel_cli import settings_file
from worldmodel_cli.flags import Count, Envs, File, Pairs, Seeds, literal, shown
from worldmodel_cli.learning import CoreName, Fitting, Policy, Training, keywords


@dataclass(frozen=True)
class Sweep:
    """Train over a grid of environments, cores, settings and seeds.

    Writes a table, a page and TensorBoard runs. Run it again to go on: finished trials are
    skipped, and stopped or failed ones are resumed.

    For example: worldmodel sweep Pendulum-v1 --cores simplex router --seeds 3 --out study
    """

    envs: Envs
    """Gymnasium ids, or module:Id for your own in the current folder."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """A new or empty folder, or that of an earlier sweep."""
    cores: Annotated[list[CoreName], tyro.conf.arg(metavar="CORE...")] = field(
        default_factory=lambda: ["simplex"]
    )
    """Any of simplex, router, gru, companion, moe and none."""
    seeds: Seeds = 5
    """How many seeds to take from 0 up, or a list such as 3 4 5 or [7]. The default is 5."""
    grid: Pairs = field(default_factory=dict)
    """Settings with the values to try, such as algo=sac,td3 core.memory=8,16."""
    workers: Count = None
    """How many trials run at once, with one thread each. By default one for each CPU."""
    ray_address: Annotated[str | None, shown("HOST:PORT")] = None
    """A running Ray cluster to use in place of local processes."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    training: Training = field(default_factory=Training)
    model: Fitting = field(default_factory=Fitting)
    policy: Policy = field(default_factory=Policy)

    def run(self) -> None:
        import worldmodel as wm
        import worldmodel_agents as wa

        done = wa.sweep(
            self.envs,
            self.out,
            self.cores,
            self.seeds,
            dict(_axes(self.grid)),
            workers=self.workers,
            ray_address=self.ray_address,
            **keywords(self.training, self.model, self.policy),
        )
        settings_file.record(self, Path(self.out))
        print(done)
        print(f"Skipped {done.skipped} of {len(done.results)} trials as finished. See {done.page}.")
        if done.failed:
            raise wm.InputError(
                f"{len(done.failed)} of {len(done.results)} trials failed; "
                "run the same command to try them again"
            )


def _axes(grid: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each setting with its values. TOML makes a table of a dotted name, which this undoes."""
    for name, values in grid.items():
        if isinstance(values, dict):
            yield from _axes(values, f"{prefix}{name}.")
        elif isinstance(values, str):
            yield prefix + name, [literal(word) for word in values.split(",")]
        else:
            yield prefix + name, list(values) if isinstance(values, list | tuple) else [values]
