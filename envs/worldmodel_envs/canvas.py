"""Just enough drawing for `rgb_array` frames."""

import numpy as np
from numpy.typing import ArrayLike

SIZE = 256
GREY = (190, 190, 190)
BLUE = (0, 114, 178)
ORANGE = (230, 159, 0)
GREEN = (0, 158, 115)
RED = (213, 60, 0)
BLACK = (30, 30, 30)

Colour = tuple[int, int, int]
Range = tuple[float, float]


class Canvas:
    """A white square `pixels` `(SIZE, SIZE, 3)`, drawn on in data coordinates with y upwards."""

    def __init__(self, x: Range, y: Range) -> None:
        self.pixels = np.full((SIZE, SIZE, 3), 255, np.uint8)
        self.x = np.linspace(*x, SIZE)
        self.y = np.linspace(*y, SIZE)[::-1, None]
        self._width = (x[1] - x[0]) / (SIZE - 1)
        self._height = (y[1] - y[0]) / (SIZE - 1)

    def curve(self, y: ArrayLike, colour: Colour) -> None:
        """A level, or a curve with one value for each of `self.x`."""
        rows = np.broadcast_to(np.divide(y, self._height), SIZE)
        self.pixels[abs(self.y / self._height - rows) < np.hypot(1, np.gradient(rows))] = colour

    def vertical(self, x: float, colour: Colour) -> None:
        """A line from top to bottom."""
        self.pixels[:, abs(self.x - x) < self._width] = colour

    def bar(self, x: float, half_width: float, height: float, colour: Colour) -> None:
        """A bar that stands on y = 0."""
        self.pixels[(abs(self.x - x) < half_width) & (self.y >= 0) & (self.y <= height)] = colour

    def dot(self, x: float, y: float, colour: Colour) -> None:
        """A disc, held at the edge when its point is out of view."""
        across = (self.x - np.clip(x, self.x.min(), self.x.max())) / self._width
        up = (self.y - np.clip(y, self.y.min(), self.y.max())) / self._height
        self.pixels[np.hypot(across, up) < 7] = colour
