"""A fit repeats, resumes, and keeps what is not finite out of its weights."""

import random
from itertools import count

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import worldmodel as wm
from worldmodel.fitting.closed_loop import ClosedLoop
from worldmodel.fitting.trainer import Trainer

TINY = {"updates": 36, "horizon": 3, "members": 2, "width": 8, "batch": 8, "components": 2}
ROUTER = wm.Router(4, branches=2, hidden=2, constraint="penalty")


@pytest.fixture(scope="module")
def data():
    return wm.collect("Pendulum-v1", 300, seed=0)


def weights(model):
    return torch.cat([value.flatten() for value in model.network.state_dict().values()])


def interrupt(monkeypatch, after):
    update, calls = Trainer.update, count()

    def interrupted(self):
        if next(calls) == after:
            raise KeyboardInterrupt
        return update(self)

    monkeypatch.setattr(Trainer, "update", interrupted)
    return calls


def test_a_seed_repeats_a_fit_and_global_state_is_left_alone(data):
    def state():
        legacy = np.random.get_state()[1]  # noqa: NPY002
        return random.getstate(), legacy.tobytes(), torch.get_rng_state().tolist()

    before = state()
    first, other = (weights(wm.fit(data, seed=seed, **TINY)) for seed in (3, 4))
    with torch.no_grad():
        assert torch.equal(first, weights(wm.fit(data, seed=3, **TINY)))
    assert not torch.equal(first, other)
    assert state() == before


@pytest.mark.parametrize(("core", "after"), [("simplex", 25), (ROUTER, 15), ("gru", 47)])
def test_a_resumed_fit_ends_with_the_same_weights(data, tmp_path, monkeypatch, core, after):
    whole = wm.fit(data, core, **TINY)
    calls = interrupt(monkeypatch, after)
    with pytest.raises(KeyboardInterrupt):
        wm.fit(data, core, checkpoint=tmp_path, **TINY)
    resumed = wm.fit(data, core, checkpoint=tmp_path, resume=True, **TINY)
    assert torch.equal(weights(resumed), weights(whole))
    assert next(calls) <= 36 + 2 * 13 + 10  # it redid only the updates since the last check


def test_more_updates_extend_a_fit_and_other_changes_are_refused(data, tmp_path, monkeypatch):
    first = wm.fit(data, checkpoint=tmp_path, **TINY)
    resume = TINY | {"checkpoint": tmp_path, "resume": True}
    with pytest.raises(wm.InputError, match="earlier fit"):
        wm.fit(data, checkpoint=tmp_path, **TINY)
    for name, value in {"horizon": 4, "seed": 1, "core": "gru", "updates": 20}.items():
        with pytest.raises(wm.InputError, match=name):
            wm.fit(data, **resume | {name: value})
    with pytest.raises(wm.InputError, match="data"):
        wm.fit(data[:1], **resume)
    calls = interrupt(monkeypatch, after=-1)
    assert torch.equal(weights(wm.fit(data, **resume)), weights(first)) and next(calls) == 0
    longer = wm.fit(data, **resume | {"updates": 96})
    episode = data[0].observations[None], data[0].actions[None]
    assert longer.log_likelihood(*episode).mean() > first.log_likelihood(*episode).mean()
    assert next(calls) == 1 + 60 + 2 * 21


def poison(monkeypatch, updates):
    loss, calls = ClosedLoop.loss, count()
    monkeypatch.setattr(
        ClosedLoop, "loss", lambda *given: loss(*given) * (np.nan if next(calls) in updates else 1)
    )


def test_training_recovers_from_losses_that_are_not_finite(data, monkeypatch):
    episode = data[0].observations[None], data[0].actions[None]
    untrained = wm.fit(data, **TINY | {"updates": 1}).log_likelihood(*episode).mean()
    poison(monkeypatch, range(12, 19))
    model = wm.fit(data, **TINY | {"updates": 120, "width": 32, "batch": 32})
    assert weights(model).isfinite().all()
    assert model.log_likelihood(*episode).mean() > untrained + 0.3


def test_training_that_cannot_recover_says_why(data, monkeypatch):
    poison(monkeypatch, range(3, 1000))
    with pytest.raises(wm.InputError, match="not finite"):
        wm.fit(data, **TINY)


def test_the_callers_thread_count_changes_nothing_and_is_put_back(data):
    alone = weights(wm.fit(data, **TINY))
    torch.set_num_threads(2)
    try:
        model = wm.fit(data, **TINY)
        model.simulate(data[0].observations[None, :1], data[0].actions[None, :3])
        assert torch.get_num_threads() == 2 and torch.equal(weights(model), alone)
    finally:
        torch.set_num_threads(1)


def test_tensorboard_reads_each_stages_curves(data, tmp_path):
    wm.fit(data, log_dir=tmp_path, **TINY)
    events = EventAccumulator(str(tmp_path)).Reload()
    for stage, last in (("dynamics", 36), ("density", 13), ("outcome", 13)):
        assert events.Scalars(f"{stage}/held_out")[-1].step == last


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"core": "lstm"}, "core must be one of"),
        ({"effort": "huge"}, "effort must be one of"),
        ({"horizn": 3}, "'horizn'"),
        ({"members": 0}, "members must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"seed": -1}, "seed must be"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"resume": True}, "checkpoint"),
        ({"warm_start": "model"}, "warm_start must be"),
    ],
)
def test_a_bad_setting_is_refused_by_name(data, settings, message):
    with pytest.raises(wm.InputError, match=message):
        wm.fit(data, **settings)
