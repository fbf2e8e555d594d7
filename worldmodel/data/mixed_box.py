"""A space for whole numbers beside continuous ones, such as a pump beside a valve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


class MixedBox(spaces.Box):
    """A Box of floats in which the elements that `whole` marks take whole numbers only."""

    def __init__(
        self, low: Any, high: Any, whole: Sequence[bool] | np.ndarray, dtype: Any = np.float64
    ) -> None:
        super().__init__(np.asarray(low, dtype), np.asarray(high, dtype), dtype=dtype)
        self.whole = np.array(whole, bool).reshape(self.shape)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        values = super().sample(mask, probability)
        low, high = self.low[self.whole].astype(int), self.high[self.whole].astype(int)
        values[self.whole] = self.np_random.integers(low, high, endpoint=True)
        return values

    def contains(self, x: Any) -> bool:
        return super().contains(x) and not (np.asarray(x)[self.whole] % 1).any()

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and np.array_equal(self.whole, whole_elements(other))

    def __repr__(self) -> str:
        return f"Mixed{super().__repr__()[:-1]}, whole={self.whole.tolist()})"


def whole_elements(box: spaces.Box) -> np.ndarray:
    """Which elements of a Box of floats are whole numbers."""
    return box.whole if isinstance(box, MixedBox) else np.zeros(box.shape, bool)


def box(low: np.ndarray, high: np.ndarray, whole: Any) -> spaces.Box:
    """A Box of the type of `low`, which is mixed if any element is `whole`."""
    if np.any(whole):
        return MixedBox(low, high, whole, low.dtype.type)
    return spaces.Box(low, high, dtype=low.dtype.type)
