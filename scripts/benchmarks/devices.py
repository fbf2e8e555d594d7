"""A GPU beside one CPU core of the same machine."""

import time
from functools import partial
from typing import Any

import torch
from figures import Results, short
from speed_peers import Chain, seconds, stepping

import worldmodel as wm
import worldmodel_agents as wa


def measure(device: str) -> dict[str, Any]:
    found, data = {}, wm.collect(Chain(27), 10_000, seed=0)
    wm.fit(data, updates=2, device=device)  # the device's start-up is not timed
    began = time.perf_counter()
    model = wm.fit(data, effort="quick", device=device)
    found['`fit`, "quick", 27 observations'] = time.perf_counter() - began
    for copies in (4096, 65_536):
        step = stepping(wm.ImaginedVectorEnv(model, copies))
        found[f"1,000 steps of `ImaginedVectorEnv`, {copies:,} copies"] = 1000 * seconds(step, 2)
    train = partial(wa.train, "Pendulum-v1", 1000, eval_episodes=0, progress=False, device=device)
    found["`train`, Pendulum-v1, 1,000 steps"] = seconds(train)
    return {name: short(value) for name, value in found.items()}


def main() -> None:
    torch.set_num_threads(1)
    results = Results("devices")
    cpu, gpu = (results.get(device, measure, device) for device in ("cpu", "cuda"))
    for name, taken in cpu.items():
        print(f"{name}: {taken} s on one CPU core, {gpu[name]} s on the GPU")


if __name__ == "__main__":
    main()
