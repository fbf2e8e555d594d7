"""A space's packed and flat forms, in tensor operations that ONNX can hold."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.spaces import Codec
from worldmodel.model.vision import PictureCodec


class Columns:
    """A `Codec` for `(B, ·)` tensors. A graph's inputs and outputs are packed rows."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self.count = codec, len(codec.elements)
        self.dtype = torch.float32 if codec.dtype == np.float32 else torch.float64
        self.low, self.high = self.constant(codec.packed_low), self.constant(codec.packed_high)
        self._whole = torch.from_numpy(codec.packed_whole)

        hot, rank = np.zeros(codec.size, bool), np.zeros(codec.size, int)
        for start, stop in codec.one_hot:
            hot[start:stop], rank[start:stop] = True, np.arange(stop - start)
        source = np.cumsum(rank == 0) - 1
        self._hot, self._source = torch.from_numpy(hot), torch.from_numpy(source)
        self._category = self.constant(np.where(hot, codec.packed_low[source] + rank, 0))

    def constant(self, values: Any) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=self.dtype)

    def example(self) -> Tensor:
        """A batch to trace with. A single row would fix the batch's size."""
        return torch.zeros(2, self.count, dtype=self.dtype)

    def expand(self, packed: Tensor) -> Tensor:
        """`(B, elements)` to `(B, flat columns)`, with each category one-hot."""
        if not self.codec.one_hot:
            return packed
        spread = packed.index_select(1, self._source)
        return torch.where(self._hot, (spread == self._category).to(spread.dtype), spread)

    def contract(self, flat: Tensor) -> Tensor:
        """The inverse of `expand`, which takes each category's largest column."""
        parts, done = [], 0
        for start, stop in self.codec.one_hot:
            chosen = flat[:, start:stop].argmax(1, keepdim=True).to(flat.dtype)
            parts += [flat[:, done:start], chosen + self._category[start]]
            done = stop
        return torch.cat([*parts, flat[:, done:]], 1)

    def confine(self, packed: Tensor) -> Tensor:
        """The nearest members of the space."""
        packed = packed.to(self.dtype).clamp(self.low, self.high)
        return (
            torch.where(self._whole, packed.round(), packed)
            if self.codec.packed_whole.any()
            else packed
        )


class PictureColumns(Columns):
    """A graph's row holds the other elements, and then each picture's values from 0 to 255."""

    def __init__(self, codec: PictureCodec) -> None:
        super().__init__(codec)
        self._seeing, self._vectors = codec, len(codec.raw.elements)
        self.count = self._vectors + codec.raw.pixels
        self._projection = torch.from_numpy(codec.projection).float()

    def expand(self, packed: Tensor) -> Tensor:
        vectors, frames = packed.tensor_split([self._vectors], 1)
        columns = self._seeing.features(frames) @ self._projection[:-1] + self._projection[-1]
        return super().expand(torch.cat([vectors, columns.to(self.dtype)], 1))

    def confine(self, packed: Tensor) -> Tensor:
        vectors, columns = super().confine(packed).tensor_split([self._vectors], 1)
        return torch.cat([vectors, self._seeing.blend(columns.float()).to(self.dtype)], 1)


def columns_of(codec: Codec) -> Columns:
    return PictureColumns(codec) if isinstance(codec, PictureCodec) else Columns(codec)
