import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing

onnxruntime = pytest.importorskip("onnxruntime")

NESTED = spaces.Dict([("x", spaces.Box(-3, 3, (1, 2), np.float32)), ("side", spaces.Discrete(2))])
PAIR = spaces.Tuple([spaces.Discrete(2, start=4), spaces.Box(-3, 3, (1,), np.float64)])
LOPSIDED = spaces.Box(np.float32([-1, 10]), np.float32([3, 11]))

CASES = {
    "sac": ({"action_space": LOPSIDED}, {"algo": "sac"}),
    "ppo": (
        {
            "observation_space": NESTED,
            "see": lambda x: {"x": np.float32([[x, -x]]), "side": int(x > 0)},
            "action_space": spaces.MultiDiscrete([3, 2], start=[-1, 5]),
        },
        {"algo": "ppo", "algo_kwargs": {"n_steps": 4, "batch_size": 32}},
    ),
    "dqn": (
        {
            "observation_space": PAIR,
            "see": lambda x: (4 + int(x > 0), np.float64([x])),
            "action_space": spaces.Discrete(3, start=-1),
            "push": lambda action: action,
        },
        {"algo": "dqn"},
    ),
    "memory": ({}, {"memory": True, "fit_kwargs": {"updates": 3, "lags": 2}}),
}


def trained(task, settings):
    usual = BRIEF | {"memory": False, "num_envs": 8}
    run = wa.train(lambda: Homing(**task), 40, eval_episodes=0, **usual | settings)
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():  # an untrained policy hardly depends on what it sees
        for weight in run.policy.policy.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator) * (weight.ndim > 1)
    return run


@pytest.mark.parametrize("name", CASES)
def test_the_graph_acts_as_the_run_does(tmp_path, name):
    run = trained(*CASES[name])
    wa.export_onnx(run, tmp_path / "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx", options)
    inputs = {each.name: each for each in session.get_inputs()}
    assert list(inputs) == ["observation", "state"][: 1 + (name == "memory")]

    observations, actions = run.model.observation_codec, run.model.action_codec
    flat = run.rollouts.flat_observations[:44].reshape(4, 11, -1).swapaxes(0, 1)
    feed = {"state": np.zeros((4, inputs["state"].shape[1]), np.float32)} if len(inputs) > 1 else {}
    state, chosen = None, []
    for step, rows in enumerate(flat):
        starts = np.array([step == 0] * 3 + [step in (0, 5)])
        if "state" in feed:
            feed["state"][starts] = 0
        feed["observation"] = observations.contract(rows).astype(observations.dtype)
        action, *carried = session.run(None, feed)
        feed.update(zip(["state"], carried, strict=False))
        expected, state = run.predict(observations.decode(rows), state, starts, deterministic=True)
        np.testing.assert_allclose(action, actions.pack(expected, 1), rtol=0, atol=1e-5)
        chosen.append(action)
    assert np.ptp(chosen, axis=(0, 1)).max() > 0.1


def test_a_policy_with_its_own_recurrence_is_refused(tmp_path):
    own = {"policy": "MlpLstmPolicy", "n_steps": 4, "batch_size": 32, "n_epochs": 1}
    own["policy_kwargs"] = {"lstm_hidden_size": 2}
    run = trained({}, {"algo": RecurrentPPO, "algo_kwargs": own, "imagined_steps": 32})
    with pytest.raises(wm.InputError, match="RecurrentPPO chooses its actions"):
        wa.export_onnx(run, tmp_path / "policy.onnx")
    with pytest.raises(wm.InputError, match="Can't export a WorldModel"):
        wa.export_onnx(run.model, tmp_path / "policy.onnx")
    assert not any(tmp_path.iterdir())
