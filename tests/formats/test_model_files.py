import json
import pickle
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import stored_models
import worldmodel as wm
from stored_models import CASES, predictions
from worldmodel.common import storage


@pytest.fixture
def saved(tmp_path):
    stored_models.model("router").save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(folder, changes):
    """Change entries of the header (by path) or arrays (by name), and renew the checksum."""
    header, arrays = storage.read(folder, "model")
    for name, value in changes.items():
        if name in arrays:
            arrays[name] = value(arrays[name])
        else:
            *parents, last = name.split("/")
            place = header
            for parent in parents:
                place = place[parent]
            place[last] = value
    arrays = {name: array for name, array in arrays.items() if array is not None}
    storage.write(folder, "model", header, arrays, overwrite=True)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_the_same_model(tmp_path, name):
    model, state = stored_models.model(name), torch.get_rng_state()
    model.save(tmp_path / "model")
    loaded = wm.load(tmp_path / "model", device="cpu")
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_equal(predictions(loaded), predictions(model))
    np.testing.assert_equal(vars(loaded.starts), vars(model.starts))
    for field in ("core", "architecture", "observation_space", "action_space", "terminates"):
        assert getattr(loaded, field) == getattr(model, field)
    assert str(loaded.certificate()) == str(model.certificate())


def test_a_grown_router_keeps_its_branches(saved):
    loaded = wm.load(saved)
    assert loaded.network.core.branches().w1.shape[1] > loaded.core.branches


@pytest.mark.parametrize("file", ["model.json", "model.safetensors"])
def test_a_cut_or_edited_file_is_refused(saved, file):
    whole = (saved / file).read_bytes()
    edited = whole.replace(b"0.97", b"0.98") if "json" in file else whole[:-1] + b"\xff"
    for content in (b"", whole[: len(whole) // 2], edited):
        (saved / file).write_bytes(content)
        with pytest.raises(wm.InputError, match="is damaged"):
            wm.load(saved)


def test_a_newer_version_and_a_missing_device_are_named(saved):
    with pytest.raises(wm.InputError, match="cuda:99"):
        wm.load(saved, device="cuda:99")
    header = json.loads((saved / "model.json").read_text())
    (saved / "model.json").write_text(json.dumps(header | {"format_version": 99}))
    with pytest.raises(wm.InputError, match=r"newer format version 99.*upgrade"):
        wm.load(saved)


LARGEST = {f"core/settings/{name}": 1024 for name in ("width", "hidden")} | {
    "core/settings/max_branches": 64,
    "architecture/members": 32,
    "architecture/width": 2048,
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (LARGEST, "has shape"),  # within every limit, and over 30 GB
        ({"architecture/width": 10**12}, "width must be"),
        ({"architecture/lags": 100}, "declares 100 lags"),
        ({"observations/space": {"type": "MultiBinary", "n": 10**12}}, "columns"),
        ({"backcast": lambda _: np.zeros((10**12, 0, 0))}, "lags must be"),
        ({"starts.usable": lambda _: np.zeros((10**12, 0), bool)}, "starts.observations has shape"),
        ({"starts.first": lambda first: first[:0]}, "starts.first has shape"),
        ({"starts.usable": lambda usable: usable & False}, "no start states"),
        ({"starts.usable": lambda usable: usable.astype(int)}, "type int64"),
        ({"scales.centre": lambda centre: centre[:1]}, "scales.centre has shape"),
        ({"scales.spread": lambda spread: spread * 0}, "not positive"),
        ({"network.linear": lambda linear: linear * np.nan}, "network.linear is not finite"),
        ({"network.linear": lambda _: None}, "lacks 'linear'"),
        ({"network.core.active": lambda active: active + 9}, "active branches"),
        ({"episode_length": "long"}, "episode_length must be"),
        ({"table": 3}, "wrong type"),
        ({"core": None}, "damaged"),
    ],
)
def test_nonsense_is_refused_before_a_network_is_allocated(saved, monkeypatch, changes, message):
    def modest(*shape, **options):
        made = randn(*shape, **options)
        assert made.numel() < 10**4
        return made

    rewrite(saved, changes)
    randn = torch.randn
    monkeypatch.setattr(torch, "randn", modest)
    with pytest.raises(wm.InputError, match=message):
        wm.load(saved)


def test_no_stored_name_is_imported_and_nothing_is_unpickled(saved, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Core: ...")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    wm.load(saved)
    rewrite(saved, {"core/kind": "planted.Core"})
    with pytest.raises(wm.InputError, match=r"custom core 'planted\.Core'"):
        wm.load(saved)
    assert "planted" not in sys.modules


def test_a_custom_core_and_numpy_settings_survive(tmp_path, monkeypatch):
    monkeypatch.setattr(wm.CoreSettings, "kinds", dict(wm.CoreSettings.kinds))

    @dataclass(frozen=True)
    class Careless(wm.GRU):
        def build(self, input_size, members=1, generator=None):
            return super().build(input_size, members, None)

    model = replace(stored_models.model("gru"), core=Careless(width=np.int64(4)))
    model.save(tmp_path / "model")
    state = torch.get_rng_state()
    assert wm.load(tmp_path / "model").core == Careless(width=4)
    assert torch.equal(state, torch.get_rng_state())


def test_weights_that_are_not_finite_are_never_saved(saved):
    model = wm.load(saved)
    model.network.linear[0, 0, 0] = torch.inf
    with pytest.raises(wm.InputError, match="not finite, so it is not saved"):
        model.save(saved, overwrite=True)
    assert wm.load(saved).network.linear.isfinite().all()
