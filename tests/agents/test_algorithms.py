"""Any SB3 or sb3-contrib algorithm, with the user's arguments and callbacks."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing, fitted, shifted
from worldmodel_agents.runs.run import write_agent
from worldmodel_agents.sb3.algorithms import CONTRIB


@pytest.fixture(scope="module")
def model():
    return fitted(Homing())


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("sac", 6000), ("tqc", 6000), ("td3", 8000), ("a2c", 20_000), ("ppo", 24_000)],
)
def test_each_recipe_learns_by_sb3_alone(algo, steps, model):
    run = wa.train_offline(model, penalty=0, algo=algo, imagined_steps=steps)
    assert wa.evaluate(run, Homing).mean > -4  # doing nothing gives -10


def test_sb3s_own_optimiser_defaults_are_kept(model):
    def optimiser(algo):
        return wa.Learning(algo).agent(model, 0.9).algorithm.policy.optimizer

    assert optimiser("ppo").param_groups[0]["eps"] == 1e-5
    assert isinstance(optimiser("a2c"), torch.optim.RMSprop)


@pytest.mark.parametrize("algo", [None, "sac", "ppo"])
def test_however_few_imagined_steps_are_asked_for_they_train(algo, model):
    def action(rate):
        run = wa.train_offline(
            model, algo=algo, imagined_steps=64, algo_kwargs={"learning_rate": rate}
        )
        return run.predict(np.float32([1]), deterministic=True)[0]

    assert action(0.01) != action(0.0)


@pytest.mark.parametrize("name", [*CONTRIB.values(), "DDPG"])
def test_the_others_run_by_name_and_load_again(name, tmp_path):
    env = shifted if name in ("QRDQN", "MaskablePPO") else Homing
    run = wa.train(env, 30, algo=name, eval_episodes=1, num_envs=4, **BRIEF)
    assert type(run.policy).__name__ == name and run.policy.num_timesteps >= 128
    write_agent(run, tmp_path)
    assert wa.evaluate(wa.load_run(tmp_path), env, 1).mean == run.evaluation.mean


class Counter(BaseCallback):
    rounds = 0

    def _on_training_start(self):
        self.rounds += 1

    def _on_step(self):
        return True


def test_callbacks_see_every_round():
    counter, calls, figures = Counter(), [], []
    run = wa.train(
        Homing,
        40,
        eval_episodes=0,
        explore=0,
        callback=[counter, lambda *_: not calls.append(0)],
        on_round=lambda agent, record: figures.append(record),
        **BRIEF | {"rounds": 2},
    )
    assert counter.rounds == 2 and len(calls) == counter.n_calls == 4
    assert figures == run.metrics["rounds"]


@pytest.mark.parametrize("env", [Homing, shifted])
def test_real_steps_are_stored_as_imagined_ones_are(env):
    """The imagined rows of the buffer obey the system's law, and the real ones obey the same."""
    algo, settings = "sac" if env is Homing else "dqn", {"fit_kwargs": {"updates": 120}}
    run = wa.train(env, 200, algo=algo, eval_episodes=0, real_share=1, **BRIEF | settings)
    buffer = run.policy.replay_buffer
    assert buffer.pos == 4
    columns = buffer.observations, buffer.actions, buffer.next_observations, buffer.rewards
    x, action, y, reward = (column[:4].reshape(2, -1) for column in columns)
    assert np.isin(x[0], run.rollouts.flat_observations).all()
    np.testing.assert_allclose(y, (x + 0.5 * (action - (env is shifted))).clip(-3, 3), atol=0.3)
    real, imagined = (np.polyfit(np.abs(y[i]), reward[i], 1) for i in (0, 1))
    np.testing.assert_allclose(real, imagined, atol=0.15)
