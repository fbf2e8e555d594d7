"""Storage on systems that are stricter than Linux, whose refusals are imitated."""

import errno
import os
import stat
from pathlib import Path

import pytest

from worldmodel import InputError
from worldmodel.common import storage


def test_an_empty_folder_is_filled_where_no_rename_may_replace_one(tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(source, target):
        if Path(target).is_dir():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    storage.write(tmp_path, "thing", {"size": 3}, {})
    assert storage.read(tmp_path, "thing")[0]["size"] == 3


def test_a_folder_need_not_be_flushed_but_a_file_must(tmp_path, monkeypatch):
    def refuse(descriptor):
        if refused(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    refused = stat.S_ISDIR
    storage.write(tmp_path / "a", "thing", {"size": 3}, {})
    assert storage.read(tmp_path / "a", "thing")[0]["size"] == 3
    refused = stat.S_ISREG
    with pytest.raises(InputError, match="Invalid argument"):
        storage.write(tmp_path / "b", "thing", {}, {})
