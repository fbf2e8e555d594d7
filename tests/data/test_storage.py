import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

from worldmodel.common import storage
from worldmodel.common.errors import InputError


def save(path, value=1.0, kind="thing", **options):
    storage.write(path, kind, {"shape": (2, 3)}, {"x": np.full(3, value)}, **options)


def value(path):
    return storage.read(path, "thing")[1]["x"][0]


def test_round_trip_keeps_layout_and_types(tmp_path):
    arrays = {"t": np.arange(6).reshape(2, 3).T, "scalar": np.array(2.5), "none": np.zeros((4, 0))}
    storage.write(tmp_path / "a" / "b", "thing", {"name": "é", "shape": (1, 2)}, arrays)
    header, read = storage.read(tmp_path / "a" / "b", "thing")
    assert header == {"name": "é", "shape": [1, 2], "format_version": 2}
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)


def test_only_the_same_kind_is_replaced_and_only_on_request(tmp_path):
    save(tmp_path / "a")
    (tmp_path / "a" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="in use"):
        save(tmp_path / "a", 2)
    with pytest.raises(InputError, match="in use"):
        save(tmp_path / "a", 2, kind="other", overwrite=True)
    with pytest.raises(InputError, match="in use"):
        save(tmp_path / "a" / "notes.txt", overwrite=True)
    assert value(tmp_path / "a") == 1
    save(tmp_path / "a", 2, overwrite=True)
    assert value(tmp_path / "a") == 2
    assert (tmp_path / "a" / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_path_below_a_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a writable folder"):
        storage.require_free(tmp_path / "file" / "out")


def test_a_full_disk_leaves_the_old_state(tmp_path, monkeypatch):
    save(tmp_path / "a")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        save(tmp_path / "a", 2, overwrite=True)
    assert value(tmp_path / "a") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_kill_between_the_two_renames_loses_nothing(tmp_path):
    save(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / ".a.previous")
    assert value(tmp_path / "a") == 1
    with pytest.raises(InputError, match="in use"):
        save(tmp_path / "a", 2)
    save(tmp_path / "a", 3, overwrite=True)
    assert value(tmp_path / "a") == 3
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("thing.json", lambda data: data[:20], "damaged"),
        ("thing.json", lambda data: b"[]", "no format version"),
        ("thing.json", lambda data: data.replace(b"shape", b"shapf"), "cut or edited"),
        ("thing.json", lambda data: data.replace(b'version": 2', b'version": 3'), "upgrade"),
        ("thing.safetensors", lambda data: data[:-1], "cut or edited"),
        ("thing.safetensors", lambda data: data[:-1] + b"\0", "cut or edited"),
    ],
)
def test_damage_gets_one_line(tmp_path, name, change, message):
    save(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message) as caught:
        storage.read(tmp_path, "thing")
    assert "\n" not in str(caught.value)


def test_absurd_sizes_are_refused_even_with_a_valid_checksum(tmp_path):
    entry = {"x": {"dtype": "F64", "shape": [10**12], "data_offsets": [0, 8 * 10**12]}}
    text = json.dumps(entry).encode()
    (tmp_path / "thing.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    header = {"format_version": 1}
    header["sha256"] = storage._checksum(header, tmp_path / "thing.safetensors")
    (tmp_path / "thing.json").write_text(json.dumps(header))
    with pytest.raises(InputError, match="damaged"):
        storage.read(tmp_path, "thing")


def test_missing_and_wrong_kind(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        storage.read(tmp_path / "nothing", "thing")
    save(tmp_path, kind="model")
    with pytest.raises(InputError, match="holds saved model"):
        storage.read(tmp_path, "thing")


def test_the_current_folder_is_not_swapped_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"):
        save(Path())
