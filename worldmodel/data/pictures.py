"""The parts of an observation that are images."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError

_FEW_VALUES = 256
"""An array this small, such as a grid world's view, is read as plain columns."""


def is_picture(space: spaces.Space) -> bool:
    """Whether a space is a Box with two sides of at least 32, or a large 3-D Box of bytes."""
    if not isinstance(space, spaces.Box) or space.low.size <= _FEW_VALUES:
        return False
    colour = space.dtype == np.uint8 and len(space.shape) >= 3 and space.high.min() == 255
    return bool(colour or sum(side >= 32 for side in space.shape) >= 2)


class Picture:
    """One image, found at `path` in a space. Any axes but its height and width are planes."""

    def __init__(self, path: tuple[Any, ...], space: Any, role: str) -> None:
        self.path, self.shape, self.count = path, space.shape, math.prod(space.shape)
        self.name = ".".join(map(str, path)) or role
        self.channels_last = len(self.shape) > 2 and self.shape[-1] < min(self.shape[-3:-1])
        self.sides: tuple[int, int] = self.shape[-3:-1] if self.channels_last else self.shape[-2:]

    def read(self, values: Any, leading: int) -> np.ndarray:
        """`(*lead, count)` bytes from members of the whole space."""
        try:
            for key in self.path:
                values = values[key]
            array = np.asarray(values)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the picture {self.name!r} is missing; match its space") from error
        if array.shape[leading:] != self.shape or array.dtype != np.uint8:
            raise InputError(
                f"the picture {self.name!r} is {array.dtype} of shape {array.shape}; "
                f"give uint8 of shape {(*['n'] * leading, *self.shape)}".replace("'", "")
            )
        return array.reshape(*array.shape[:leading], self.count)

    def write(self, frames: np.ndarray) -> np.ndarray:
        return frames.astype(np.uint8).reshape(*frames.shape[:-1], *self.shape)

    def planes(self, frames: Any) -> Any:
        """Rows `(N, count)`, as an array or a tensor `(N, planes, height, width)`."""
        images = frames.reshape(-1, *self.shape)
        if self.channels_last:
            images = images.swapaxes(-1, -2).swapaxes(-2, -3)
        return images.reshape(-1, self.count // math.prod(self.sides), *self.sides)

    def rgb(self, frame: np.ndarray) -> np.ndarray:
        """One row `(count,)` to show: its last three planes if they are colours, else its last."""
        planes = self.planes(frame)[0]
        colour = (
            self.shape[-1] if self.channels_last else self.shape[max(len(self.shape) - 3, 0)]
        ) == 3
        return np.moveaxis(planes[[-3, -2, -1] if colour else [-1] * 3], 0, -1).astype(np.uint8)
