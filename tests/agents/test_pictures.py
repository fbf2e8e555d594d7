import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing

GREY, COLOUR = (spaces.Box(0, 255, shape, np.uint8) for shape in ((32, 40), (32, 40, 3)))


def grey(x):
    """A dot of a few pixels, on a still and busy background."""
    rows, columns = np.indices(GREY.shape)
    dot = np.exp(-((rows - 16) ** 2 + (columns - 20 - 5 * x) ** 2) / 3)
    return (200 * dot + 10 * (columns * rows % 5)).astype(np.uint8)


def place(frames):
    return ((frames.astype(float) - grey(99))[..., 16, :].argmax(-1) - 20) / 5


KINDS = {
    "grey": (GREY, grey),
    "colour": (COLOUR, lambda x: np.stack([grey(x), grey(99), grey(-x)], -1)),
    "dict": (
        spaces.Dict(camera=GREY, side=spaces.Discrete(2), x=spaces.Box(-3, 3, (1,))),
        lambda x: {"camera": grey(x), "side": int(x > 0), "x": np.float32([x])},
    ),
}


@pytest.fixture(scope="module")
def trained():
    return wa.train(lambda: Homing(GREY, grey), 300, eval_episodes=10, effort="quick", rounds=3)


def test_a_policy_learns_from_pictures_alone(trained):
    assert trained.evaluation.mean > -3  # the best is about -1, and doing nothing gives -10
    assert trained.predict(grey(2), deterministic=True)[0] < -0.5


def test_imagined_pictures_move_as_the_real_ones_do(trained):
    frames = trained.model.simulate(grey(-1)[None, None], np.full((1, 4, 1), 0.8))
    assert frames.dtype == np.uint8
    np.testing.assert_allclose(place(frames[0]), [-0.6, -0.2, 0.2, 0.6], atol=0.25)
    env = wm.ImaginedEnv(trained.model)
    np.testing.assert_array_equal(env.reset(seed=0)[0], env.render()[..., 0])


def test_the_report_is_not_fooled_by_a_small_object(trained):
    assert trained.stability.film.errors[1] < 0.3
    # Full pushes on a reversed plant, so that the imagined dot never overlaps the real one.
    backwards = Homing(GREY, grey, push=lambda action: -action[0])
    other = wm.collect(backwards, 200, lambda frame: np.sign([place(frame) + 0.1]), seed=1)
    report = wm.stability(trained.model, other, "quick")
    assert report.film.errors[1] > 1 and report.verdict.level == "fail"


@pytest.mark.parametrize("kind", KINDS)
def test_every_interface_takes_them(kind, tmp_path):
    space, see = KINDS[kind]
    run = wa.train(Homing(space, see), 40, eval_episodes=1, out=tmp_path / "run", **BRIEF)
    assert "Real and imagined pictures" in (tmp_path / "run" / "report.html").read_text("utf-8")
    loaded = wa.load_run(tmp_path / "run")
    assert loaded.rollouts.frames.dtype == np.uint8
    np.testing.assert_array_equal(loaded.rollouts.frames, run.rollouts.frames)
    action = run.predict(see(1.0), deterministic=True)[0]
    np.testing.assert_allclose(loaded.predict(see(1.0), deterministic=True)[0], action, atol=1e-6)
    assert wm.ImaginedEnv(loaded.model).reset()[0] in space
    vector = wm.ImaginedVectorEnv(loaded.model, 3)
    assert vector.reset()[0] in vector.observation_space
    stock = wa.ImaginedVecEnv(loaded.model, 2)
    stock.reset()
    assert stock.get_images()[0].shape == (32, 40, 3)


def test_export_takes_flattened_pixels(trained, tmp_path):
    runtime, frame = pytest.importorskip("onnxruntime"), grey(0.7)

    def first_output(export, subject, **more):
        export(subject, tmp_path / "graph.onnx", overwrite=True)
        session = runtime.InferenceSession(tmp_path / "graph.onnx")
        state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
        return session.run(
            None, {"observation": np.float32([frame.ravel()]), "state": state} | more
        )[0]

    action = first_output(wa.export_onnx, trained)
    np.testing.assert_allclose(action[0], trained.predict(frame, deterministic=True)[0], atol=1e-3)
    pixels = first_output(wm.export_onnx, trained.model, action=action, measured=np.ones(1, bool))
    expected = trained.model.simulate(frame[None, None], action[None])
    np.testing.assert_allclose(pixels.ravel(), expected.ravel(), atol=2)


def test_arrays_vectors_and_minari_keep_every_pixel(tmp_path, monkeypatch):
    data = wm.collect(gym.vector.SyncVectorEnv([lambda: Homing(*KINDS["colour"])] * 2), 30, seed=0)
    episodes = list(data)
    again = wm.Rollouts.from_arrays(
        [e.observations for e in episodes], [e.actions for e in episodes]
    )
    np.testing.assert_array_equal(again.frames, data.frames)
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data.to_minari("dot-v0")
    np.testing.assert_array_equal(wm.Rollouts.from_minari("dot-v0").frames, data.frames)


def test_an_encoder_of_your_own(tmp_path):
    def encoder(pictures):
        return pictures.mean((1, 2)) @ torch.linspace(-1, 1, 40)[:, None]

    model = wm.fit(wm.collect(Homing(GREY, grey), 200, seed=0), encoder=encoder, updates=10)
    model.save(tmp_path / "model")
    loaded = wm.load(tmp_path / "model", encoder=encoder)
    assert loaded.network.size == 1
    assert place(loaded.simulate(grey(0)[None, None], np.ones((1, 2, 1))))[0, -1] == pytest.approx(
        1, abs=0.25
    )
    for wrong, words in (None, "Give it again"), (lambda x: 2 * encoder(x), "not the model's"):
        with pytest.raises(wm.InputError, match=words):
            wm.load(tmp_path / "model", encoder=wrong)


def test_a_picture_that_is_too_large_is_refused_before_any_step():
    env = Homing(spaces.Box(0, 255, (210, 160, 3), np.uint8))
    with pytest.raises(wm.InputError, match="ResizeObservation"):
        wa.train(env)
    assert not env.seeds
