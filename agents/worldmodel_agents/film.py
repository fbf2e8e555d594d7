"""A GIF of a real episode."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from PIL import Image

from worldmodel import InputError
from worldmodel.common import storage

_MOST_FRAMES = 256
_SIDE = 400


class Film(gym.Wrapper):
    """Keeps the frames of the first episode. A long one keeps every second, fourth, ... frame."""

    def __init__(self, env: gym.Env, path: storage.PathLike) -> None:
        super().__init__(env)
        self.path = Path(path)
        if self.path.exists():
            raise InputError(f"{path} is in use. Choose another path for the GIF, or remove it.")
        storage.require_free(path)
        if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata["render_modes"]:
            raise InputError(
                "A GIF needs an environment that is made with render_mode='rgb_array'."
            )
        self._frames: list[Image.Image] = []
        self._steps, self._stride, self._over = 0, 1, False

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not self._over and self._steps % self._stride == 0:
            frame = Image.fromarray(self.env.render())  # type: ignore[arg-type]
            frame.thumbnail((_SIDE, _SIDE))
            self._frames.append(frame)
            if len(self._frames) > _MOST_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._steps += 1
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._over = bool(self._frames)
        return self.env.reset(seed=seed, options=options)

    def save(self) -> None:
        first, *rest = self._frames
        # Viewers slow down frames that are shorter than 20 ms.
        milliseconds = max(1000 * self._stride / self.metadata.get("render_fps", 30), 20)
        with storage.new_file(self.path) as draft:
            first.save(
                draft, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0
            )
