"""Gymnasium spaces as plain JSON."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.mixed_box import MixedBox, box
from worldmodel.data.pictures import is_picture

_LARGEST_PICTURE = 2**20


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[k, space_to_json(v)] for k, v in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        fields = {"type": "Box", "shape": list(space.shape)}
        if is_picture(space) and (space.low == 0).all() and (space.high == 255).all():
            return fields | {"type": "Picture"}
        if isinstance(space, MixedBox):
            fields["whole"] = space.whole.ravel().tolist()
        return fields | {
            "dtype": str(space.dtype),
            "low": _bounds(space.low),
            "high": _bounds(space.high),
        }
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    kind, n = (
        ("Discrete", space.n)
        if isinstance(space, spaces.Discrete)
        else ("MultiDiscrete", space.nvec)
    )
    return {"type": kind, "dtype": str(space.dtype), "n": n.tolist(), "start": space.start.tolist()}


def space_from_json(data: dict[str, Any]) -> spaces.Space:
    """A damaged file can't make this allocate much more than its own size."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["spaces"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["spaces"]])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], dtype=data["dtype"], start=data["start"])
        case "Picture" if math.prod(data["shape"]) <= _LARGEST_PICTURE:
            return spaces.Box(0, 255, tuple(data["shape"]), np.uint8)
        case "Box":
            low, high = (
                np.array(data[side], data["dtype"]).reshape(data["shape"])
                for side in ("low", "high")
            )
            return box(low, high, data.get("whole"))
    raise ValueError(f"unknown space type {data['type']!r}")


def _bounds(array: np.ndarray) -> list[float | str]:
    """JSON has no infinity, so it is written as text."""
    return [str(value) if abs(value) == np.inf else value for value in array.ravel().tolist()]
