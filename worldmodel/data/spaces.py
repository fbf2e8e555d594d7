"""Conversion between members of a Gymnasium space and flat rows of numbers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.data.mixed_box import box, whole_elements
from worldmodel.data.pictures import Picture, is_picture
from worldmodel.data.space_json import space_from_json, space_to_json

MAX_COLUMNS = 1024  # of observations, actions and disturbances together
MAX_PIXELS = 2**16  # values in all pictures of one observation
_MAX_STORED_COLUMNS = 4096  # of one space in a file
NO_ACTIONS = spaces.Box(0.0, 0.0, (0,), np.float32)

_SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Codec:
    """Converts between a space and flat rows, laid out as `gymnasium.spaces.flatten` does.

    In between lies the *packed* form, with one float64 column per element, where a category is
    still its own number. `names` label the flat columns and `elements` the packed ones; either
    list may be given as `names`. `role` is the word that messages and default names use.

    Pictures have no columns. Their `pixels` values go apart, as one row of bytes: the *frames*.
    """

    def __init__(
        self, space: spaces.Space, names: Sequence[str] | None = None, role: str = "observation"
    ) -> None:
        self.space, self.role = space, role
        found = list(_walk(space, (), role))
        self.pictures = [Picture(path, part, role) for path, part in found if is_picture(part)]
        self.pixels = sum(picture.count for picture in self.pictures)
        if self.pixels > (MAX_PIXELS if role == "observation" else 0):
            raise InputError(
                f"the {role}'s pictures have {self.pixels:,} values, and an observation may have "
                f"{MAX_PIXELS:,}; shrink them, such as with gymnasium.wrappers.ResizeObservation"
            )
        self.vectors = found = [(path, part) for path, part in found if not is_picture(part)]
        """The path and the space of each part that is no picture."""
        self.size = sum(spaces.flatdim(part) for _, part in found)
        if not (found or self.pixels) or not 0 <= self.size <= _MAX_STORED_COLUMNS:
            raise InputError(
                f"the {role} space has {self.size} columns once flattened; "
                f"reduce it to between 1 and {MAX_COLUMNS}"
            )
        self._leaves = [_Leaf(path, part, role) for path, part in found]
        self.dtype = np.result_type(np.float32, *(leaf.storage for leaf in self._leaves))
        self.elements = [name for leaf in self._leaves for name in leaf.names]
        # Of each packed column: its bounds, and whether it is a whole number or a category.
        self.packed_low, self.packed_high, self.packed_whole, self._category, strict = (
            np.concatenate([getattr(leaf, field) for leaf in self._leaves or [_NO_LEAF]])
            for field in ("low", "high", "whole", "category", "strict")
        )
        largest = float(np.finfo(self.dtype).max)
        self._least = np.where(strict, self.packed_low, -largest)
        self._most = np.where(strict, self.packed_high, largest)
        self._strict = np.flatnonzero(strict)

        self.widths = widths = np.ones(len(self.elements), np.int64)
        widths[self._category] = (
            self.packed_high[self._category] - self.packed_low[self._category] + 1
        )
        self._first = np.cumsum(widths) - widths
        hot = np.repeat(self._category, widths)
        self.low = np.where(hot, 0.0, np.repeat(self.packed_low, widths))
        self.high = np.where(hot, 1.0, np.repeat(self.packed_high, widths))
        self.integer = np.repeat(self.packed_whole, widths) & ~hot
        self.one_hot = [
            (int(a), int(a + n))
            for a, n in zip(self._first[self._category], widths[self._category], strict=True)
        ]

        if names is not None and len(names) not in (self.size, len(self.elements)):
            raise InputError(
                f"got {len(names)} {role} names; give {len(self.elements)}, one a column"
            )
        if names is not None and len(names) == len(self.elements):
            self.elements, names = [str(name) for name in names], None
        self.names = [str(name) for name in names or ()] or [
            f"{name}={int(low) + i}" if category else name
            for name, low, category, width in zip(
                self.elements, self.packed_low, self._category, widths, strict=True
            )
            for i in range(width)
        ]

    @property
    def raw(self) -> Codec:
        """The codec of the data as it is collected and stored."""
        return self

    def encode(self, values: Any, leading: int) -> np.ndarray:
        """Members with `leading` batch axes → `(*lead, size)`. Box values are not clipped."""
        return self.expand(self.pack(values, leading))

    def decode(self, flat: np.ndarray, clip: bool = True) -> Any:
        """`(*lead, size)` → fresh members. `clip=False` leaves Box values outside their bounds."""
        return self.unpack(self.contract(flat), clip)

    def pack(self, values: Any, leading: int, missing: bool = False) -> np.ndarray:
        """Members → a checked, fresh `(*lead, elements)` array. `missing` lets NaN through."""
        parts = [leaf.read(values, leading) for leaf in self._leaves]
        parts += [picture.read(values, leading)[..., :0] for picture in self.pictures]
        if len(parts) > 1 and len({part.shape[:-1] for part in parts}) > 1:
            raise InputError(f"the parts of the {self.role} differ in length; make them equal")
        packed = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        packed = packed.astype(np.float64, copy=False)
        self.check(packed, missing=missing)
        return packed

    def frames(self, values: Any, leading: int) -> np.ndarray | None:
        """Members → their pictures' bytes `(*lead, pixels)`, if they have any."""
        if not self.pictures:
            return None
        return np.concatenate([picture.read(values, leading) for picture in self.pictures], axis=-1)

    def row(self, values: Any, leading: int) -> np.ndarray:
        """Members → all of their numbers: the packed ones, and then the frames."""
        packed, frames = self.pack(values, leading), self.frames(values, leading)
        return packed if frames is None else np.concatenate([packed, frames], axis=-1)

    def member(self, row: np.ndarray) -> Any:
        """The inverse of `row`, as exact as storage keeps it."""
        packed, frames = np.split(row, [len(self.elements)], axis=-1)
        return self.unpack(packed.astype(self.dtype), False, frames)

    def check(
        self, packed: np.ndarray, rows: np.ndarray | None = None, missing: bool = False
    ) -> None:
        """Refuse values that are not finite or not a category. `rows` numbers a table's rows."""
        good = (packed >= self._least) & (packed <= self._most)
        if self._strict.size:
            good[..., self._strict] &= np.rint(strict := packed[..., self._strict]) == strict
        if missing:
            good |= np.isnan(packed)
        if np.count_nonzero(good) < good.size:  # several times faster than `all` on one row
            *index, column = np.argwhere(~good)[0].tolist()
            place = f" at index {index}" if index else ""
            place = place if rows is None else f" in row {rows[index[0]]}"
            low, high = self._least[column], self._most[column]
            wanted = (
                f"a whole number from {low:.0f} to {high:.0f}"
                if column in self._strict
                else f"a finite {self.dtype}"
            )
            raise InputError(
                f"{self.role} {self.elements[column]!r} is "
                f"{f'{packed[(*index, column)]:g}'.replace('nan', 'NaN')}"
                f"{place}; it must be {wanted}"
            )

    def unpack(self, packed: np.ndarray, clip: bool = True, frames: Any = None) -> Any:
        """`(*lead, elements)` → fresh members, whose pictures come from `frames`."""
        parts, start = {}, 0
        for leaf in self._leaves:
            parts[leaf.path] = leaf.write(packed[..., start : start + leaf.count], clip)
            start += leaf.count
        for picture in self.pictures:
            parts[picture.path] = picture.write(frames[..., : picture.count])
            frames = frames[..., picture.count :]
        return parts[()] if () in parts else _nest(self.space, parts, ())

    def expand(self, packed: np.ndarray) -> np.ndarray:
        """`(*lead, elements)` → `(*lead, size)`."""
        if not self.one_hot:
            return packed.astype(self.dtype, copy=False)
        flat = np.zeros((*packed.shape[:-1], self.size), self.dtype)
        flat[..., self._first[~self._category]] = packed[..., ~self._category]
        offsets = packed[..., self._category] - self.packed_low[self._category]
        np.put_along_axis(flat, self._first[self._category] + offsets.astype(np.int64), 1, axis=-1)
        return flat

    def contract(self, flat: np.ndarray) -> np.ndarray:
        """`(*lead, size)` → `(*lead, elements)`, taking each category's largest column."""
        flat = np.asarray(flat)
        if flat.shape[-1:] != (self.size,):
            raise InputError(
                f"flat {self.role} rows have shape {flat.shape}; give {self.size} columns"
            )
        if not self.one_hot:
            return flat
        packed = flat[..., self._first].astype(np.float64)
        for column, (start, stop) in zip(np.flatnonzero(self._category), self.one_hot, strict=True):
            packed[..., column] = flat[..., start:stop].argmax(-1) + self.packed_low[column]
        return packed

    def without(self, names: Sequence[str]) -> tuple[Codec, Codec, np.ndarray]:
        """The codecs of the rest and of some keys or elements, and the flat columns of those."""
        space, elements = self.space, np.array(self.elements)
        is_dict = isinstance(space, spaces.Dict)
        keys = [leaf.path[0] for leaf in self._leaves for _ in leaf.names] if is_dict else elements
        for name in names:
            if name not in (*keys, *elements):
                known = ", ".join(map(repr, dict.fromkeys(map(str, keys))))
                raise InputError(f"the {self.role} has no {name!r}; name some of {known}")
        moved = np.isin(keys, np.array(keys)[np.isin(keys, names) | np.isin(elements, names)])
        if moved.all() or self.pixels or not (is_dict or isinstance(space, spaces.Box)):
            raise InputError(
                f"cannot take {', '.join(names)} out of this {self.role}; "
                "name some keys of a Dict or some columns of a Box, and leave at least one"
            )

        def part(chosen: np.ndarray, role: str) -> Codec:
            if isinstance(space, spaces.Dict):
                own = {key for key, taken in zip(keys, chosen, strict=True) if taken}
                made: Any = spaces.Dict([item for item in space.items() if item[0] in own])
            else:
                assert isinstance(space, spaces.Box)
                sides = space.low, space.high, whole_elements(space)
                made = box(*(side.ravel()[chosen] for side in sides))
            return Codec(made, elements[chosen].tolist(), role)

        return part(~moved, self.role), part(moved, "disturbance"), np.repeat(moved, self.widths)

    def require_like(self, data: Codec) -> None:
        """Refuse data whose columns are not those of this codec, which is a model's."""
        if self.raw is not self or data.raw is not data:
            return self.raw.require_like(data.raw)
        # A Box's bounds and type may differ: in a table they are only what that file reached.
        if self._layout() != data._layout():
            found = " ".join(f"{self.space}, but the data's is {data.space}".split())
            raise InputError(f"The model's {self.role} space is {found}. Use data of its system.")
        named = all(c.names != Codec(c.space, role=c.role).names for c in (self, data))
        if named and self.names != data.names:
            raise InputError(
                f"The model's {self.role} columns are {self.names}, but the data's are "
                f"{data.names}. Give them the same names and order."
            )

    def _layout(self) -> tuple[Any, ...]:
        return (
            self.one_hot,
            [each.shape for each in self.pictures],
            Codec(self.space, role=self.role).names,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "space": space_to_json(self.space),
            "role": self.role,
            "names": self.names,
            "elements": self.elements,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Codec:
        try:
            codec = cls(space_from_json(data["space"]), data["elements"], data["role"])
            codec.names = cls(codec.space, data["names"]).names
        except (KeyError, TypeError, ValueError, AssertionError, OverflowError) as error:
            raise InputError(f"a stored space is invalid ({error}); save the file again") from error
        return codec


def action_codec(space: spaces.Space, names: Sequence[str] | None = None) -> Codec:
    """The codec of an action space, which must be bounded and not nested."""
    if not isinstance(space, _SIMPLE):
        raise InputError(
            f"{type(space).__name__} actions are not supported; "
            "use Box, Discrete, MultiDiscrete or MultiBinary"
        )
    codec = Codec(space, names, "action")
    # Many environments spell "unbounded" as float32's largest number.
    unbounded = np.flatnonzero(np.maximum(-codec.low, codec.high) >= np.finfo(np.float32).max)
    if unbounded.size:
        raise InputError(
            f"action {codec.names[unbounded[0]]!r} is unbounded; give its space finite bounds"
        )
    return codec


def require_few_columns(*codecs: Codec) -> None:
    """Refuse new data that is too wide to fit a model to."""
    if (columns := sum(codec.size for codec in codecs)) > MAX_COLUMNS:
        raise InputError(
            f"the data has {columns:,} columns once flattened, and a model takes at most "
            f"{MAX_COLUMNS:,}; leave some out"
        )


def common_codec(codecs: Sequence[Codec]) -> Codec:
    """The codec of joined data. Boxes that differ only in their bounds give a Box around all."""
    first = codecs[0]
    for codec in codecs[1:]:
        a, b = first.space, codec.space
        if (
            isinstance(a, spaces.Box)
            and not first.raw.pixels
            and isinstance(b, spaces.Box)
            and np.array_equal(whole := whole_elements(a), whole_elements(b))
        ):
            around = box(np.minimum(a.low, b.low), np.maximum(a.high, b.high), whole)
            first = Codec(around, first.names, first.role)
        elif a != b:
            found = " ".join(f"{a} and {b}".split())
            raise InputError(f"cannot join the {first.role} spaces {found}; use data of one system")
        if first.names != codec.names:
            raise InputError(
                f"cannot join the {first.role} columns {first.names} and {codec.names}; "
                "give them the same names and order"
            )
    return first


class _Leaf:
    """One Box, Discrete, MultiDiscrete or MultiBinary, found at `path` in a space."""

    def __init__(self, path: tuple[Any, ...], space: Any, role: str) -> None:
        self.path, self.shape, self.dtype = path, space.shape, np.dtype(space.dtype)
        self.count = math.prod(self.shape)
        stem = ".".join(map(str, path if path and isinstance(path[0], str) else (role, *path)))
        self.label = f"{role} {stem!r}" if path else role
        self.names = [stem] if self.count == 1 else [f"{stem}_{i}" for i in range(self.count)]
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(self.shape), np.ones(self.shape)
        else:
            low = np.asarray(space.start, np.int64)
            high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
        self.low, self.high = np.ravel(low).astype(np.float64), np.ravel(high).astype(np.float64)
        self.scalar = isinstance(space, spaces.Discrete)
        self.rounded = self.dtype.kind != "f"
        self.whole = whole_elements(space).ravel() | self.rounded
        self.mixed = not self.rounded and self.whole.any()
        self.strict = np.full(self.count, not isinstance(space, spaces.Box))
        self.category = self.strict & (not isinstance(space, spaces.MultiBinary))
        small = self.rounded and np.abs([self.low, self.high]).max(initial=0) <= 2**24
        self.storage = np.float32 if small or np.can_cast(self.dtype, np.float32) else np.float64
        self.limits = _limits(self.dtype)
        self.bounds = np.clip(self.low, *self.limits), np.clip(self.high, *self.limits)

    def read(self, values: Any, leading: int) -> np.ndarray:
        try:
            for key in self.path:
                values = values[key]
            array = np.array(values, np.float64)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"the {self.label} is missing or not an array of numbers; make it match its space"
            ) from error
        shape = array.shape[leading:]
        if array.ndim < leading or (
            shape != self.shape and not (self.count == 1 and shape in ((), (1,)))
        ):
            wanted = str((*["n"] * leading, *self.shape)).replace("'", "")
            raise InputError(f"the {self.label} has shape {array.shape}; its space needs {wanted}")
        return array.reshape(*array.shape[:leading], self.count)

    def write(self, packed: np.ndarray, clip: bool) -> Any:
        low, high = self.bounds if clip else self.limits
        values = np.minimum(np.maximum(packed, low), high)
        if self.rounded:
            values = np.rint(values)
        elif self.mixed:
            values = np.where(self.whole, np.rint(values), values)
        values = values.astype(self.dtype, copy=False).reshape(packed.shape[:-1] + self.shape)
        return values[()] if self.scalar else values


def _limits(dtype: np.dtype) -> np.ndarray:
    """The least and the greatest float64 that survive a cast to `dtype`."""
    if dtype.kind == "b":
        return np.array([0.0, 1.0])
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    rounds_up = dtype.kind != "f" and dtype.itemsize == 8
    return np.array(
        [info.min, np.nextafter(float(info.max), 0) if rounds_up else info.max], np.float64
    )


def _walk(space: Any, path: tuple[Any, ...], role: str) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _walk(part, (*path, key), role)
        return
    where = f"the {role} space" + "".join(f"[{key!r}]" for key in path)
    if not isinstance(space, _SIMPLE):
        raise InputError(
            f"{where} is {type(space).__name__}, which is not supported; "
            "use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
        )
    if is_picture(space) and space.dtype != np.uint8:
        raise InputError(
            f"{where} is an image of shape {space.shape} and type {space.dtype}; "
            "give images as uint8, from 0 to 255"
        )
    yield path, space


def _nest(space: spaces.Space, parts: dict[tuple[Any, ...], Any], path: tuple[Any, ...]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, parts, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, parts, (*path, key)) for key, part in enumerate(space))
    return parts[path]


_NO_LEAF = _Leaf((), NO_ACTIONS, "")
NO_DISTURBANCES = Codec(NO_ACTIONS, role="disturbance")
