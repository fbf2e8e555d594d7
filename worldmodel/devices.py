"""The device that a model computes on."""

import torch

from worldmodel.errors import InputError

Device = str | torch.device

CPU = torch.device("cpu")


def require_device(device: Device) -> torch.device:
    """The device with its index filled in. Refuses one that torch cannot use on this machine."""
    try:
        found = torch.zeros(1, device=device)
        found.cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"device {device!r} can't be used here: {reason}. Use 'cpu'.") from error
    return found.device
