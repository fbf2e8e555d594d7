"""The model's edge for pictures: an encoder into a few columns, and a decoder back.

The default encoder takes spatial moments of each colour plane: how much of it there is, where its
centre lies, and so on. These move smoothly with an object's position, however small the object is,
so dynamics in them can be learned from a few hundred frames. The decoder blends the stored frames
whose columns are nearest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from worldmodel.common.errors import InputError
from worldmodel.common.pieces import pieces
from worldmodel.data.spaces import Codec

type Encoder = Callable[[Tensor], Tensor]
"""From pictures `(B, planes, height, width)`, with values from 0 to 1, to features `(B, F)`."""

MAX_DEGREE = 6
_NEIGHBOURS = 3
_PIECE = 64


class WrongEncoder(InputError):
    def __init__(self, words: str = "The encoder is not the model's. Give the same one.") -> None:
        super().__init__(words)


@dataclass(frozen=True)
class Features:
    """Frames to the moments up to a `degree`, or to the features of the user's `encoder`."""

    raw: Codec
    degree: int
    encoder: Encoder | None = None

    def __call__(self, frames: Tensor) -> Tensor:
        """`(B, pixels)` from 0 to 255, to `(B, F)`."""
        parts, counts = [], [picture.count for picture in self.raw.pictures]
        for picture, own in zip(self.raw.pictures, frames.float().split(counts, 1), strict=True):
            planes = picture.planes(own) / 255
            if self.encoder is None:
                basis = torch.from_numpy(_polynomials(picture.sides, self.degree))
                parts.append(((1 - planes).flatten(2) @ basis).flatten(1))
            else:
                parts.append(self.encoder(planes).flatten(1))
        return torch.cat(parts, 1)

    @torch.no_grad()
    def of(self, frames: np.ndarray) -> np.ndarray:
        """The same for arrays of any length."""
        found = [self(torch.tensor(frames[rows])) for rows in pieces(len(frames), _PIECE)]
        return torch.cat(found).double().numpy()


@cache
def _polynomials(sides: tuple[int, int], degree: int) -> np.ndarray:
    """`(height · width, terms)`: products of Legendre polynomials, each of about unit length."""
    rows, columns = (
        np.polynomial.legendre.legvander(np.linspace(-1, 1, side), degree)
        * np.sqrt((2 * np.arange(degree + 1) + 1) / side)
        for side in sides
    )
    terms = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    basis = [np.outer(rows[:, i], columns[:, j]).ravel() for i, j in terms]
    return np.stack(basis, 1, dtype=np.float32)


class PictureCodec(Codec):
    """A codec of a space with pictures, whose flat rows end with the pictures' encoded columns.

    Args:
        features: What the encoder reads of the frames.
        projection: `(F + 1, L)`: from those to the columns, with the bias last.
        examples: `(K, pixels)`: the frames that the decoder blends.
    """

    def __init__(self, features: Features, projection: np.ndarray, examples: np.ndarray) -> None:
        raw, count = features.raw, projection.shape[1]
        self.features, self.projection, self.examples = features, projection, examples
        parts = [part for _, part in raw.vectors] + [spaces.Box(-np.inf, np.inf, (count,))]
        names = [*raw.elements, *(f"picture_{i}" for i in range(count))]
        self.plain = Codec(spaces.Tuple(parts), names)
        """The codec of the same flat rows, with no pictures."""
        super().__init__(self.plain.space, names)
        self.space = raw.space
        found = features.of(examples)
        if found.shape[1] + 1 != len(projection):
            raise WrongEncoder
        self.keys = self.projected(found)

    @property
    def raw(self) -> Codec:
        return self.features.raw

    def projected(self, features: np.ndarray) -> np.ndarray:
        return features @ self.projection[:-1] + self.projection[-1]

    def pack(self, values: Any, leading: int, missing: bool = False) -> np.ndarray:
        packed, frames = self.raw.pack(values, leading, missing), self.raw.frames(values, leading)
        assert frames is not None
        columns = self.projected(self.features.of(frames.reshape(-1, frames.shape[-1])))
        return np.concatenate([packed, columns.reshape(*packed.shape[:-1], -1)], -1)

    def unpack(self, packed: np.ndarray, clip: bool = True, frames: Any = None) -> Any:
        vectors, columns = np.split(packed, [len(self.raw.elements)], -1)
        return self.raw.unpack(vectors, clip, self.drawn(columns))

    def drawn(self, columns: np.ndarray) -> np.ndarray:
        """The frames `(..., pixels)` for encoded columns `(..., L)`."""
        rows = torch.tensor(columns.reshape(-1, columns.shape[-1]), dtype=torch.float32)
        frames = torch.cat([self.blend(part).byte() for part in rows.split(_PIECE)])
        return frames.numpy().reshape(*columns.shape[:-1], -1)

    def blend(self, columns: Tensor) -> Tensor:
        """The decoder: `(B, L)` to whole numbers `(B, pixels)`."""
        keys, count = torch.from_numpy(self.keys).float(), min(_NEIGHBOURS, len(self.keys))
        distances, nearest = (columns[:, None] - keys).square().sum(2).topk(count, largest=False)
        weights = (-2 * (distances + 1e-8).log()).softmax(1)
        return (weights[:, None] @ torch.from_numpy(self.examples)[nearest].float())[:, 0].round()

    def arrays(self) -> dict[str, np.ndarray]:
        """All that is stored. A user's encoder is code, so only what it gave is kept."""
        degree = np.array([-1.0 if self.features.encoder else self.features.degree])
        kept = {"projection": self.projection, "examples": self.examples, "keys": self.keys}
        return kept | {"degree": degree}

    @classmethod
    def restored(
        cls, raw: Codec, arrays: dict[str, np.ndarray], encoder: Encoder | None
    ) -> PictureCodec:
        degree = int(arrays["degree"][0])
        if degree > MAX_DEGREE:
            raise ValueError(f"its pictures' degree is {degree}")
        codec = cls(Features(raw, degree, encoder), arrays["projection"], arrays["examples"])
        if not np.allclose(codec.keys, arrays["keys"], atol=0.05):
            raise WrongEncoder
        return codec
