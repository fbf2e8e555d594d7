"""A model as a folder: JSON for its settings and spaces, safetensors for every array."""

import json
import math
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.settings import require_count
from worldmodel.common.storage import PathLike
from worldmodel.cores import CoreSettings, RouterCore
from worldmodel.data.spaces import NO_DISTURBANCES, Codec
from worldmodel.model.counts import Counts
from worldmodel.model.goals import Goals
from worldmodel.model.network import MAX_LAGS, Architecture, Network
from worldmodel.model.preprocessor import Preprocessor, history_size
from worldmodel.model.scales import Scales
from worldmodel.model.starts import Starts
from worldmodel.model.vision import Encoder, PictureCodec, WrongEncoder
from worldmodel.reports import json_text

LEVELS = (0.5, 0.8, 0.9)
HORIZONS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)
"""A calibration has a factor for each of these levels and horizons."""

_Arrays = dict[str, np.ndarray]

_FLAGS = ("scales.discrete", "starts.usable")
_MAY_BE_INFINITE = ("scales.low", "scales.high", "scales.limits")


@dataclass(eq=False, repr=False)
class Parts:
    """All that a model consists of, and so all that is stored."""

    observation_codec: Codec
    action_codec: Codec
    core: CoreSettings
    architecture: Architecture
    preprocessor: Preprocessor
    network: Network
    starts: Starts
    episode_length: int
    """How long an imagined episode lasts by default."""
    terminates: bool
    """Whether any episode in the data ended in a true termination."""
    table: dict[str, Any] | None = None
    """The options that read the data, if it came from a table."""
    disturbance_codec: Codec = NO_DISTURBANCES
    """Of the measured inputs that no policy chooses. The network reads them after the action."""
    calibration: np.ndarray | None = None
    """`(levels, horizons, elements)`: the factors of the intervals' sides. None scales nothing."""
    counts: Counts | None = None
    """The steps that were seen, if observations and actions are all categories."""
    goals: Goals | None = None
    """A goal environment's own reward. It is code, so it is not stored."""


def write_parts(model: Parts, path: PathLike, overwrite: bool) -> None:
    settings = {
        "core": {"kind": type(model.core).__name__, "settings": asdict(model.core)},
        "architecture": asdict(model.architecture),
        "episode_length": model.episode_length,
        "terminates": model.terminates,
    }
    header = {
        "observations": model.observation_codec.raw.to_json(),
        "actions": model.action_codec.to_json(),
        "disturbances": model.disturbance_codec.to_json(),
        **json.loads(json_text(settings)),  # settings may hold NumPy's numbers
        "table": model.table,
    }
    arrays = {
        f"network.{name}": value.numpy() for name, value in model.network.state_dict().items()
    }
    for group, record in (("scales", model.preprocessor.scales), ("starts", model.starts)):
        arrays |= {f"{group}.{field.name}": getattr(record, field.name) for field in fields(record)}
    arrays["backcast"] = model.preprocessor.backcast
    if model.calibration is not None:
        arrays["calibration"] = model.calibration
    if model.counts is not None:
        arrays |= {f"counts.{name}": value for name, value in vars(model.counts).items()}
    if isinstance(codec := model.observation_codec, PictureCodec):
        arrays |= {f"pictures.{name}": value for name, value in codec.arrays().items()}
    if name := _not_finite(arrays):
        raise InputError(f"The model's {name} is not finite, so it is not saved. Fit it again.")
    storage.write(path, "model", header, arrays, overwrite)


def read_parts(path: PathLike, encoder: Encoder | None) -> Parts:
    header, arrays = storage.read(path, "model")
    match header:
        case {"core": {"kind": str(kind)}} if kind not in CoreSettings.kinds:
            raise InputError(f"{path} has the custom core {kind!r}. Import that class, then load.")
    if ("pictures.degree" in arrays and arrays["pictures.degree"].sum() < 0) != bool(encoder):
        wanted = (
            "no encoder of yours. Leave it out" if encoder else "your own encoder. Give it again"
        )
        raise InputError(f"{path} was fitted with {wanted}.")
    try:
        return _assemble(header, arrays, encoder)
    except WrongEncoder:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(
            f"{path} is damaged: {reason[:200].rstrip('.')}. Restore it or save it again."
        ) from error


def _assemble(header: dict[str, Any], arrays: _Arrays, encoder: Encoder | None) -> Parts:
    observations, actions = (Codec.from_json(header[key]) for key in ("observations", "actions"))
    if observations.pixels:
        observations = PictureCodec.restored(observations, _group(arrays, "pictures."), encoder)
    disturbances = Codec.from_json(header.get("disturbances", NO_DISTURBANCES.to_json()))
    core = CoreSettings.kinds[header["core"]["kind"]](**header["core"]["settings"])
    architecture = Architecture(**header["architecture"])
    require_count("episode_length", header["episode_length"], 1)
    if not isinstance(header["terminates"], bool) or not isinstance(header["table"], dict | None):
        raise TypeError("terminates or table has the wrong type")
    arrays.setdefault("scales.limits", np.tile([[-np.inf], [np.inf]], observations.size))
    _require_shapes(
        arrays, _data_shapes(arrays, observations.size, actions.size + disturbances.size)
    )
    if "calibration" in arrays:
        shape = len(LEVELS), len(HORIZONS), len(observations.elements)
        _require_shapes(arrays, {"calibration": shape})
        if (arrays["calibration"] <= 0).any():
            raise ValueError("a factor of its calibration is not positive")
    _require_values(arrays)
    preprocessor = Preprocessor(Scales(**_group(arrays, "scales.")), arrays["backcast"])
    if architecture.lags not in (None, preprocessor.lags):
        raise ValueError(f"it declares {architecture.lags} lags, and holds {preprocessor.lags}")
    return Parts(
        observation_codec=observations,
        action_codec=actions,
        core=core,
        architecture=architecture,
        preprocessor=preprocessor,
        network=_network(preprocessor, core, architecture, _group(arrays, "network.")),
        starts=Starts(**_group(arrays, "starts.")),
        episode_length=header["episode_length"],
        terminates=header["terminates"],
        table=header["table"],
        disturbance_codec=disturbances,
        calibration=arrays.get("calibration"),
        counts=Counts(**found) if (found := _group(arrays, "counts.")) else None,
    )


def _network(
    preprocessor: Preprocessor, core: CoreSettings, architecture: Architecture, weights: _Arrays
) -> Network:
    # A custom core may draw from the global generator.
    with _NoLargerThan(max(w.size for w in weights.values())), torch.random.fork_rng(devices=[]):
        network = Network(preprocessor, core, architecture, torch.Generator())
    _require_shapes(weights, {name: tuple(w.shape) for name, w in network.state_dict().items()})
    network.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    if isinstance(network.core, RouterCore):
        require_count("active branches", int(network.core.active), 1, network.core.capacity)
    return network


class _NoLargerThan(TorchFunctionMode):
    """Refuses to make a weight that is larger than any stored one.

    A trial build on torch's meta device would do too, but takes over a second to start.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("randn", "repeat"):
            sizes = [part.shape if torch.is_tensor(part) else part for part in args]
            if math.prod(np.hstack(sizes).tolist()) > self.limit:
                raise ValueError(
                    f"by its settings a weight has shape {sizes}, larger than any stored"
                )
        return func(*args, **kwargs or {})


def _data_shapes(arrays: _Arrays, size: int, actions: int) -> dict[str, tuple[int, ...]]:
    """What the spaces require of every array outside the network."""
    lags, (windows, steps) = len(arrays["backcast"]), arrays["starts.usable"].shape
    require_count("lags", lags, 0, MAX_LAGS)
    history = history_size(size, actions, lags)
    return {
        f"scales.{field.name}": (actions if field.name.startswith("action_") else size,)
        for field in fields(Scales)
    } | {
        "scales.reward": (4 if arrays["scales.reward"].size else 0,),
        "scales.limits": (2, size),
        "backcast": (lags, history + 1, history),
        "starts.observations": (windows, steps + 1, size),
        "starts.actions": (windows, steps, actions),
        "starts.first": (max(len(arrays["starts.first"]), 1), size),
    }


def _require_shapes(arrays: _Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, where {shape} is needed")


def _require_values(arrays: _Arrays) -> None:
    for name, array in arrays.items():
        if not name.startswith(("network.", "pictures.")) and array.dtype.kind != (
            "b" if name in _FLAGS else "f"
        ):
            raise TypeError(f"{name} has the type {array.dtype}")
    if broken := _not_finite(arrays):
        raise ValueError(f"{broken} is not finite")
    if any((arrays[name] <= 0).any() for name in ("scales.spread", "scales.action_spread")):
        raise ValueError("a spread is not positive")
    if not arrays["starts.usable"].any():
        raise ValueError("it has no start states")


def _not_finite(arrays: _Arrays) -> str | None:
    """The first array that holds NaN, or an infinity where none belongs."""
    for name, array in arrays.items():
        if (np.isnan(array) if name in _MAY_BE_INFINITE else ~np.isfinite(array)).any():
            return name
    return None


def _group(arrays: _Arrays, prefix: str) -> _Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
