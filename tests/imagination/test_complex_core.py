from dataclasses import dataclass

import torch

import worldmodel as wm
from agent_tasks import Homing
from worldmodel.cores import Affine


@dataclass(frozen=True)
class Turning(wm.CoreSettings):
    def build(self, input_size, members=1, generator=None):
        return TurningCore(self, input_size, members, generator)


class TurningCore(wm.Core):
    def __init__(self, settings, input_size, members, generator):
        super().__init__(settings, members)
        self.input = Affine(members, input_size, self.width, generator)

    def initial(self, inputs):
        return inputs.new_zeros(*inputs.shape[:2], self.width, dtype=torch.complex64)

    def bind(self):
        def step(drive, state):
            state = 0.5j * state + drive.tanh()
            return state.real, state

        return self.input.bind(), step


def test_a_complex_state_gives_a_latent_observation():
    model = wm.fit(wm.collect(Homing(), 60, seed=0), Turning(4), updates=2)
    env = wm.ImaginedEnv(model, latent=True)
    env.reset(seed=0)
    seen = env.step([1.0])[0]
    assert seen in env.observation_space and seen[-4:].any()
