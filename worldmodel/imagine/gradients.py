"""Keeps the gradient of an imagined return usable."""

import torch
from torch import Tensor

from worldmodel.model.rollout import Trajectory

_CLIP = 3.0
"""No row's gradient exceeds the median row's by more than this factor."""


def clip_gradients(future: Trajectory) -> None:
    """Cut each row's gradient at each step, when it is taken, to a few times the usual size.

    Through unstable dynamics or a contact, a few rows' gradients would drown all the others. The
    state's is cut and not the action's, which would hide how feedback steadies such dynamics.
    """
    for state in future.states:
        if state.history.requires_grad:
            state.history.register_hook(_clipped)


def _clipped(gradient: Tensor | None) -> Tensor | None:
    if gradient is None:
        return None
    sizes = gradient.norm(dim=-1, keepdim=True).nan_to_num(torch.inf)
    usual = sizes.masked_fill(sizes == 0, torch.nan).nanmedian()
    return gradient.nan_to_num() * (_CLIP * usual / sizes).nan_to_num(0).clamp(max=1)
