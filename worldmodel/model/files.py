"""A model as a folder: JSON for its settings and spaces, safetensors for every array."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch

from worldmodel import storage
from worldmodel.cores import CoreSettings
from worldmodel.data.spaces import Codec
from worldmodel.errors import InputError
from worldmodel.model.frame import Frame
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Architecture, Network
from worldmodel.model.scales import Scales
from worldmodel.model.starts import Starts
from worldmodel.storage import PathLike


def save(model: WorldModel, path: PathLike, overwrite: bool) -> None:
    header = {
        "observations": model.observation_codec.to_json(),
        "actions": model.action_codec.to_json(),
        "core": {"kind": type(model.core).__name__, "settings": asdict(model.core)},
        "architecture": asdict(model.architecture),
        "episode_length": model.episode_length,
        "terminates": model.terminates,
        "table": model.table,
    }
    arrays = {
        f"network.{name}": value.numpy() for name, value in model.network.state_dict().items()
    }
    for group, record in (("scales", model.frame.scales), ("starts", model.starts)):
        arrays |= {f"{group}.{field.name}": getattr(record, field.name) for field in fields(record)}
    storage.write(path, "model", header, arrays | {"backcast": model.frame.backcast}, overwrite)


def load(path: PathLike) -> WorldModel:
    """Open the model saved in the folder `path`. No stored code runs, and no name is imported."""
    header, arrays = storage.read(path, "model")
    try:
        return _assemble(header, arrays)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged: its settings and arrays don't fit together. Save it again."
        ) from error


def _assemble(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> WorldModel:
    def group(prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    kind = header["core"]["kind"]
    if kind not in CoreSettings.kinds:
        raise InputError(f"The model has the custom core {kind!r}. Import that class, then load.")
    core = CoreSettings.kinds[kind](**header["core"]["settings"])
    architecture = Architecture(**header["architecture"])
    frame = Frame(Scales(**group("scales.")), arrays["backcast"])
    weights = {name: torch.from_numpy(value) for name, value in group("network.").items()}
    with torch.device("meta"):  # compare shapes before allocating what the header asks for
        wanted = Network(frame, core, architecture, None).state_dict()
    if any(weights[name].shape != value.shape for name, value in wanted.items()):
        raise ValueError("shapes differ")
    network = Network(frame, core, architecture, torch.Generator())
    network.load_state_dict(weights)
    return WorldModel(
        observation_codec=Codec.from_json(header["observations"]),
        action_codec=Codec.from_json(header["actions"]),
        core=core,
        architecture=architecture,
        frame=frame,
        network=network,
        starts=Starts(**group("starts.")),
        episode_length=header["episode_length"],
        terminates=header["terminates"],
        table=header["table"],
    )
