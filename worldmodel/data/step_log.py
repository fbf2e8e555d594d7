"""A file that rows are appended to, and that reads as whole wherever its writer was killed."""

import os
import struct
import time
import zlib
from pathlib import Path

import numpy as np

from worldmodel.common import storage
from worldmodel.common.errors import InputError

_HEAD = struct.Struct("<III")  # the rows' size in bytes, its complement, and their CRC-32
_ONES = 2**32 - 1
_FLUSH_SECONDS = 0.1


class StepLog:
    """Hands each entry to the system at once, so only a power cut can lose the latest ones."""

    def __init__(self, path: Path) -> None:
        self._path, self._due, self.steps = path, 0.0, 0
        with storage.writing(path):
            self._file = path.open("wb", buffering=0)

    def append(self, rows: np.ndarray, steps: int) -> None:
        data = rows.tobytes()
        entry = _HEAD.pack(len(data), len(data) ^ _ONES, zlib.crc32(data)) + data
        with storage.writing(self._path):
            while entry:
                entry = entry[self._file.write(entry) :]
        self.steps += steps
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        with storage.writing(self._path):
            os.fsync(self._file.fileno())
        self._due = time.monotonic() + _FLUSH_SECONDS

    def close(self) -> None:
        self._file.close()


def log_name(steps: int | str) -> str:
    """Named after the steps that it follows, so that a log once folded in is never read again."""
    return f"steps-after-{steps}.log"


def read_log(path: Path, dtype: np.dtype) -> np.ndarray:
    """The rows of all whole entries. Only the last entry may be torn."""
    data = path.read_bytes() if path.exists() else b""
    rows, start = bytearray(), 0
    while (body := start + _HEAD.size) <= len(data):
        size, complement, checksum = _HEAD.unpack_from(data, start)
        end = body + size if size ^ _ONES == complement and not size % dtype.itemsize else body
        entry = data[body:end]
        if not entry or len(entry) < size or zlib.crc32(entry) != checksum:
            if data[end:].strip(b"\0"):  # a power cut can leave zeros
                raise InputError(
                    f"{path} is damaged at byte {start}; restore it, "
                    "or cut it off there to keep the steps before"
                )
            break
        rows += entry
        start = end
    return np.frombuffer(rows, dtype)
