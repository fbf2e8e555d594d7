"""An environment that breaks on demand, which a sweep's workers can import."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym

from agent_tasks import BRIEF, Homing

SETTINGS = BRIEF | {"real_steps": 30, "eval_episodes": 2}


class Fragile(Homing):
    """While the file `trap` exists, it fails at its 15th step in the way that `fault` names."""

    def __init__(self, trap, fault="none"):
        super().__init__()
        self.trap, self.fault = Path(trap), fault

    def step(self, action):
        assert os.environ["OMP_NUM_THREADS"] == "1"
        if len(self.actions) == 14 and self.trap.exists():
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "ctrl-c":  # a terminal signals the sweep and its workers alike
                self.trap.write_text(str(os.getpid()))
                for process in (os.getpid(), os.getppid()):
                    os.kill(process, signal.SIGINT)
                time.sleep(60)
            if self.fault == "raise":
                raise RuntimeError("the <b>rig</b> tripped")
        return super().step(action)


def register(monkeypatch):
    """An id that only the calling process knows."""
    spec = gym.envs.registration.EnvSpec("Fragile-v0", "sweep_tasks:Fragile")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return spec.id
