"""Folders that hold a JSON header and safetensors arrays, written whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from worldmodel.errors import InputError

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 16 * 2**20

PathLike = str | os.PathLike[str]


def require_free(path: PathLike) -> None:
    """Refuse an output path that is in use or cannot be written, before any work is done."""
    target = _locate(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} is in use; choose another path or remove it first")
    parent = next(folder for folder in (target, *target.parents) if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder; choose another")


def holds(path: PathLike, kind: str) -> bool:
    """Whether `path` is a saved folder of this kind, whole or not."""
    return any((_locate(path) / name).is_file() for name in _names(kind))


def write(
    path: PathLike,
    kind: str,
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    overwrite: bool = False,
) -> None:
    """Make the folder `path` with `<kind>.json` and `<kind>.safetensors`.

    `overwrite` replaces only a folder of the same kind, and keeps any other files in it.
    """
    replacing = overwrite and holds(path, kind)
    if not replacing:
        require_free(path)
    target = Path(path).resolve()
    if target == Path.cwd():
        raise InputError(f"{path} is the current folder; name a folder of its own for the {kind}")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.mkdir(parents=True)
        _fill(draft, kind, header, arrays)
        if replacing:
            _replace(target, draft, kind)
        else:
            draft.rename(target)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write {path}: {error}; check the disk and folder") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that `write` stored. Runs no stored code."""
    folder = _locate(path)
    if not folder.exists():
        raise InputError(f"{path} does not exist; give the folder of the saved {kind}")
    if not holds(path, kind):
        other = next((file.stem for file in folder.glob("*.safetensors")), None)
        found = f"saved {other}" if other else f"no {kind}.json"
        raise InputError(f"{path} holds {found}; give the folder of the saved {kind}")
    header_file, array_file = (folder / name for name in _names(kind))
    try:
        if header_file.stat().st_size > MAX_HEADER_BYTES:
            raise ValueError(f"its header is over {MAX_HEADER_BYTES} bytes")
        header = json.loads(header_file.read_bytes())
        version = header.get("format_version") if isinstance(header, dict) else None
        if not isinstance(version, int):
            raise ValueError("its header has no format version")
        if version <= FORMAT_VERSION:
            if header.pop("sha256", None) != _checksum(header, array_file):
                raise ValueError("its checksum differs, so it was cut or edited")
            return header, load_file(array_file)
    except (OSError, ValueError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{path} is damaged: {error}; restore it or save it again") from error
    raise InputError(
        f"{path} has the newer format version {version}, and this worldmodel reads up to "
        f"{FORMAT_VERSION}; upgrade worldmodel"
    )


def _names(kind: str) -> tuple[str, str]:
    return f"{kind}.json", f"{kind}.safetensors"


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def _locate(path: PathLike) -> Path:
    """The folder itself, or the old copy if a replacement was killed between its two renames."""
    target = Path(path).resolve()
    return _previous(target) if not target.exists() and _previous(target).exists() else target


def _fill(folder: Path, kind: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    header_file, array_file = (folder / name for name in _names(kind))
    save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, array_file)
    # The checksum must cover the header as a reader will see it: tuples as lists, keys as text.
    header = json.loads(json.dumps({**header, "format_version": FORMAT_VERSION}))
    header["sha256"] = _checksum(header, array_file)
    header_file.write_text(json.dumps(header, indent=1) + "\n", encoding="utf-8")
    shutil.copymode(header_file, array_file)  # safetensors ignores the umask
    for file in (header_file, array_file):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def _replace(target: Path, draft: Path, kind: str) -> None:
    previous = _previous(target)
    if target.exists():
        shutil.rmtree(previous, ignore_errors=True)
        target.rename(previous)
    others = [file.name for file in previous.iterdir() if file.name not in _names(kind)]
    try:
        shutil.copytree(
            previous,
            draft,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda at, names: set(names) - set(others) if Path(at) == previous else (),
        )
        draft.rename(target)
    except BaseException:
        previous.rename(target)
        raise
    shutil.rmtree(previous)


def _checksum(header: dict[str, Any], array_file: Path) -> str:
    with array_file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(json.dumps(header, sort_keys=True).encode())
    return digest.hexdigest()
