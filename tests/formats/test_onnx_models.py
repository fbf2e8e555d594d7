import json
import sys
from functools import cache

import numpy as np
import pytest

import stored_models
import worldmodel as wm
from stored_models import CASES
from worldmodel.imagine.settings import Imagination
from worldmodel.imagine.simulator import Simulator

onnxruntime = pytest.importorskip("onnxruntime")

CLOSE = {"rtol": 0, "atol": 1e-5}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(name):
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        wm.export_onnx(stored_models.model(name), path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options), path

    return export


def replay(session, observations, actions, measured):
    """Each output along packed `(B, T, ·)` rows, of which the first `measured` `(B,)` are read."""
    inputs = {each.name: each for each in session.get_inputs()}
    dtype = np.float64 if "double" in inputs["state"].type else np.float32
    state, steps = np.zeros((len(observations), inputs["state"].shape[1]), dtype), []
    for t in range(actions.shape[1]):
        feed = {
            "observation": np.where((t < measured)[:, None], observations[:, t], 0).astype(dtype),
            "action": actions[:, t].astype(np.float32),
            "measured": t < measured,
            "state": state,
        }
        *results, state = session.run(None, {name: feed[name] for name in inputs})
        steps.append(results)
    names = [each.name for each in session.get_outputs()]
    return {name: np.stack(parts, 1) for name, *parts in zip(names, *steps, strict=False)}


def packed(name):
    model, (observations, actions) = stored_models.model(name), stored_models.batch(name)
    actions = np.zeros((3, 24, 0)) if actions is None else model.action_codec.pack(actions, 2)
    return model, model.observation_codec.pack(observations, 2), actions[:, :12]


@pytest.mark.parametrize("name", CASES)
def test_the_graph_simulates_as_the_model_does_from_any_context(exported, name):
    model, observations, actions = packed(name)
    contexts, codec = np.array([1, 2, 6]), model.observation_codec
    predicted = replay(exported(name)[0], observations, actions, contexts)["next_observation"]
    for row, context in enumerate(contexts):
        plan = model.action_codec.unpack(actions[[row]]) if actions.size else 13 - context
        expected = model.simulate(codec.unpack(observations[[row], :context]), plan)
        np.testing.assert_allclose(
            predicted[row, context - 1 :], codec.pack(expected, 2)[0], **CLOSE
        )


def test_reward_and_termination_are_those_of_imagination(exported):
    model, _, actions = packed("moe")  # it has one member, so imagination follows the mean
    simulator = Simulator(model, 3, Imagination(start="reset", sample=False))
    simulator.seed(np.random.default_rng(0))
    simulator.reset()
    first = np.repeat(simulator.observations[:, None], 12, 1)
    results = replay(exported("moe")[0], first, actions, np.ones(3))
    steps = [simulator.step(action) for action in actions.swapaxes(0, 1)]
    ends = results["termination"] > 0.5
    rewards = np.where(ends, results["final_reward"], results["reward"])
    np.testing.assert_allclose(rewards.T, [step.rewards for step in steps], **CLOSE)
    assert np.array_equal(ends.T, [step.terminated for step in steps])
    assert ends.any() and not ends.all()


def test_the_file_describes_itself_and_names_no_path(exported):
    session, path = exported("gru")
    names = session.get_modelmeta().custom_metadata_map
    assert json.loads(names["observation"]) == ["level_0", "level_1", "mode", "count"]
    assert [each.name for each in session.get_outputs()] == [
        "next_observation",
        "reward",
        "next_state",
    ]
    assert b".py" not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]
    inputs = exported("companion")[0].get_inputs()
    assert [each.name for each in inputs] == ["observation", "measured", "state"]


def test_refusals(tmp_path, monkeypatch):
    model, path = stored_models.model("simplex"), tmp_path / "model.onnx"
    path.write_text("mine")
    with pytest.raises(wm.InputError, match="already exists"):
        wm.export_onnx(model, path)
    with pytest.raises(wm.InputError, match="Can't export a str"):
        wm.export_onnx("model", path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(wm.InputError, match=r"worldmodel\[onnx\]"):
        wm.export_onnx(model, path, overwrite=True)
    assert path.read_text() == "mine"
