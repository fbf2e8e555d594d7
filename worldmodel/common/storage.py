"""Files and folders that are written whole or not at all, by one process at a time."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from worldmodel.common.errors import InputError

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 16 * 2**20

PathLike = str | os.PathLike[str]

_LOCK = ".lock"
_DRAFT = re.compile(r"\.([^/\\]+)\.[0-9a-f]{32}\.tmp")


def require_free(path: PathLike) -> None:
    """Refuse an output path that is in use or cannot be written, before any work is done."""
    target = locate(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} is in use; choose another path or remove it first")
    _require_writable(path)


def vacant(folder: PathLike) -> bool:
    """Whether `folder` is missing, or holds nothing but a lock and the drafts of killed writers."""
    target = locate(folder)
    if not target.is_dir():
        return not target.exists()
    return all(each.name == _LOCK or _DRAFT.fullmatch(each.name) for each in target.iterdir())


@contextmanager
def locked(folder: PathLike, beside: bool = False) -> Iterator[Path]:
    """Keep other processes off `folder`, make it, and clear the drafts of killed writers from it.

    For a folder that `write` replaces, the lock and the drafts lie `beside` it.
    """
    target = Path(folder).resolve()
    file = target.with_name(f".{target.name}{_LOCK}") if beside else target / _LOCK
    _require_writable(folder)
    with ExitStack() as stack:
        with writing(folder):
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(file, timeout=0))
            except Timeout as error:
                raise InputError(
                    f"{folder} is in use by another process; wait for it or choose another path"
                ) from error
        for each in file.parent.iterdir():
            if (draft := _DRAFT.fullmatch(each.name)) and (not beside or draft[1] == target.name):
                remove(each)
        yield target


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into an `InputError` that names `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        name, reason = _DRAFT.sub(r"\1", str(path)), getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot write {name}: {reason}; check the disk's free space and the folder's rights"
        ) from error


@contextmanager
def drafting(path: PathLike) -> Iterator[Path]:
    """An unused hidden name beside `path`. Whatever is still there at the end is removed."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
    finally:
        remove(draft)


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A name to write a file or a folder under, which then becomes `path` in one step.

    A file replaces the one that is there. A folder needs a free `path`.
    """
    with drafting(path) as draft:
        yield draft
        publish(draft, Path(path))


@contextmanager
def new_file(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """As `atomic`, for a file. One that is there stays as it is, unless `overwrite`."""
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"Cannot write {path}: it is not a file. Choose another path.")
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or ask to overwrite it.")
    with drafting(path) as draft:
        yield draft
        target = Path(path).resolve()
        if not overwrite:
            target.touch(exist_ok=False)  # another process may have taken the name since
        publish(draft, target)


def publish(draft: Path, target: Path) -> None:
    """Flush a file or a folder to the disk, and rename it."""
    for each in (draft, *draft.rglob("*")):
        _flush(each)
    if draft.is_dir():
        with suppress(FileNotFoundError):
            target.rmdir()  # Windows can't rename onto a folder, even an empty one
    draft.replace(target)
    _flush(target.parent)


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def require_same(path: PathLike, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Refuse to go on with the work in `path` if its settings, `old`, differ from `new`."""
    changes = list(_changes("", old, json.loads(json.dumps(new))))
    if changes:
        raise InputError(
            f"{path} was started with other settings: {', '.join(changes)}; "
            "give the same ones, or choose another path"
        )


def holds(path: PathLike, kind: str) -> bool:
    """Whether `path` is a saved folder of this kind, whole or not."""
    return any((locate(path) / name).is_file() for name in _names(kind))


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
    with drafting(path) as draft:
        draft.mkdir()
        _fill(draft, kind, header, arrays)
        if replacing:
            _replace(target, draft, kind)
        else:
            publish(draft, target)


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that `write` stored. Runs no stored code."""
    folder = locate(path)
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


def locate(path: PathLike) -> Path:
    """The folder itself, or the old copy if a replacement was killed between its two renames."""
    target = Path(path).resolve()
    return _previous(target) if not target.exists() and _previous(target).exists() else target


def _names(kind: str) -> tuple[str, str]:
    return f"{kind}.json", f"{kind}.safetensors"


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def _require_writable(path: PathLike) -> None:
    target = locate(path)
    parent = next(folder for folder in (target, *target.parents) if os.path.lexists(folder))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder; choose another")


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(f"{name}.{key}" if name else key, old.get(key), new.get(key))
    elif old != new:
        before, now = ("not set" if value is None else repr(value) for value in (old, new))
        short = len(before) + len(now) < 60
        yield f"{name} was {before} and is now {now}" if short else f"{name} differs"


def _flush(path: Path) -> None:
    if path.is_symlink() or (path.is_dir() and os.name == "nt"):  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems, such as network shares, can't flush a folder.
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP)):
            raise
    finally:
        os.close(descriptor)


def _fill(folder: Path, kind: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    header_file, array_file = (folder / name for name in _names(kind))
    save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, array_file)
    # The checksum must cover the header as a reader will see it: tuples as lists, keys as text.
    header = json.loads(json.dumps({**header, "format_version": FORMAT_VERSION}))
    header["sha256"] = _checksum(header, array_file)
    header_file.write_text(json.dumps(header, indent=1) + "\n", encoding="utf-8")
    shutil.copymode(header_file, array_file)  # safetensors ignores the umask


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
        publish(draft, target)
    except BaseException:
        if not target.exists():
            previous.rename(target)
        raise
    with drafting(target) as spent:  # a half-removed copy must never pass for the folder
        previous.rename(spent)


def _checksum(header: dict[str, Any], array_file: Path) -> str:
    with array_file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(json.dumps(header, sort_keys=True).encode())
    return digest.hexdigest()
