"""The device and the threads that a model computes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from worldmodel.common.errors import InputError

Device = str | torch.device

CPU = torch.device("cpu")

_SHARED_ROWS = 1024


def require_device(device: Device) -> torch.device:
    """The device with its index filled in. Refuses one that torch cannot use on this machine."""
    try:
        found = torch.zeros(1, device=device)
        found.cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"device {device!r} can't be used here: {reason}. Use 'cpu'.") from error
    return found.device


@contextmanager
def threads_for(rows: int) -> Iterator[None]:
    """Use one thread inside the block, unless a step has enough rows to share.

    Small steps gain nothing from more threads. On a busy machine those wait for each other, which
    can make a step a hundred times slower.
    """
    usual = torch.get_num_threads()
    if usual == 1 or rows >= _SHARED_ROWS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
