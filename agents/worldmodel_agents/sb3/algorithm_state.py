"""All that training changes in an SB3 algorithm, as plain containers of numbers."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from torch import Tensor

from worldmodel.data.collecting import DeadEnd


def require_finite(algorithm: BaseAlgorithm) -> None:
    """Refuse a policy that has diverged."""
    if not all(weights.isfinite().all() for weights in algorithm.policy.state_dict().values()):
        raise DeadEnd(
            f"{type(algorithm).__name__} diverged: its weights are not finite, and were not saved. "
            "Start a new run with a lower learning_rate in algo_kwargs."
        )


def capture(algorithm: BaseAlgorithm) -> dict[str, Any]:
    """Weights, optimisers, counters, the replay buffer, and what `predict` explores with."""
    return {
        "parameters": algorithm.get_parameters(),
        "attributes": [
            {name: value for name, value in vars(part).items() if _is_state(part, value)}
            for part in _parts(algorithm)
        ],
        "generator": algorithm.action_space.np_random.bit_generator.state,
    }


@torch.no_grad()
def restore(algorithm: BaseAlgorithm, state: dict[str, Any]) -> None:
    """Bring an untrained algorithm of the same shape to a captured state."""
    algorithm.set_parameters(state["parameters"])
    algorithm.action_space.np_random.bit_generator.state = state["generator"]
    for part, attributes in zip(_parts(algorithm), state["attributes"], strict=True):
        for name, value in attributes.items():
            present = getattr(part, name, None)
            if isinstance(present, Tensor) and present.is_leaf and present.requires_grad:
                present.copy_(value)  # an optimiser holds this very tensor
            else:
                is_tensor = isinstance(value, Tensor)
                setattr(part, name, value.to(algorithm.device) if is_tensor else value)


def _parts(algorithm: BaseAlgorithm) -> list[Any]:
    """The algorithm, its action distributions, which hold exploration noise, and its buffer."""
    modules, buffer = algorithm.policy.modules(), getattr(algorithm, "replay_buffer", None)
    noisy = [each.action_dist for each in modules if hasattr(each, "action_dist")]
    return [algorithm, *noisy, *([] if buffer is None else [buffer])]


def _is_state(part: Any, value: Any) -> bool:
    if isinstance(part, BaseBuffer) and isinstance(value, dict | np.ndarray):
        arrays = value.values() if isinstance(value, dict) else [value]
        return all(isinstance(v, np.ndarray) and v.dtype != object for v in arrays)
    return isinstance(value, int | float | np.number | Tensor)
