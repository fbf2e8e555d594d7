"""A GPU gives the CPU's results. Without one, a stand-in checks where every tensor lies."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import worldmodel as wm
import worldmodel_agents as wa
from pretend_gpu import PretendGPU

ENVS = ["CartPole-v1", "Pendulum-v1", "Pendulum-v1", "FrozenLake-v1"]
TINY = {"updates": 4, "horizon": 3, "members": 2, "width": 8, "batch": 8, "lags": 1}
CORES = [
    wm.Simplex(4, adaptive=True),
    wm.Router(4),
    wm.Router(4, constraint="penalty", distortion=1),
    wm.GRU(4),
]


@pytest.fixture(params=["real", "pretend"])
def gpu(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return nullcontext() if request.param == "real" else PretendGPU()


def results(model, data):
    x, u = data[0].observations[None], data[0].actions[None]
    assert np.isfinite(model.simulate(x[:, :2], u, True, 0)).all()  # each device draws its own
    found = [model.simulate(x[:, :2], u), model.log_likelihood(x, u)]
    for settings in ({}, {"penalty": 1.0, "latent": True}):
        env = wm.ImaginedVectorEnv(model, 4, **settings)
        env.reset(seed=0)
        assert np.isfinite(env.step(u[0, [0] * 4])[1]).all()
    future = model.rollout(model.observe(x[:, :1]), u)
    found += [part.numpy(force=True) for part in (future.observations, future.rewards)]
    return found


@pytest.mark.parametrize(("core", "env"), list(zip(CORES, ENVS, strict=True)))
def test_a_model_fitted_on_a_gpu_agrees_with_its_copy_on_the_cpu(gpu, tmp_path, core, env):
    data = wm.collect(env, 40, seed=0)
    with gpu:
        model = wm.fit(data, core, device="cuda", checkpoint=tmp_path / "fit", **TINY)
        model = wm.fit(data, core, device="cuda", warm_start=model, **TINY)
        model.save(tmp_path / "model")
        there = results(model, data)
        action = wa.Planner(model).predict(data[0].observations[0])[0]
    loaded = wm.load(tmp_path / "model")
    assert (model.device.type, loaded.device.type) == ("cuda", "cpu")
    assert action in model.action_space
    for ours, theirs in zip(results(loaded, data), there, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-2)


def test_the_stand_in_refuses_what_a_gpu_refuses():
    with PretendGPU():
        there = torch.ones(2, device="cuda") * 2
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        assert there.cpu().numpy().tolist() == [2, 2]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
def test_a_run_on_a_gpu_opens_on_the_cpu(tmp_path, env):
    run = wa.train(env, 200, eval_episodes=2, out=tmp_path, device="cuda", effort="quick", rounds=2)
    assert run.model.device.type == run.policy.device.type == "cuda"
    seen = run.rollouts[0].observations
    there, here = (
        each.predict(seen, deterministic=True)[0] for each in (run, wa.load_run(tmp_path))
    )
    np.testing.assert_allclose(here, there, atol=1e-3)
