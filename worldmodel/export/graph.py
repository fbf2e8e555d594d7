"""Traces a module on batches of rows, and writes it as one ONNX file."""

import importlib.util
import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.model.model import WorldModel

OPSET = 18


def write_graph(
    module: nn.Module,
    inputs: dict[str, Tensor],
    outputs: list[str],
    model: WorldModel,
    path: storage.PathLike,
    overwrite: bool,
) -> None:
    """`module` takes the dict `inputs`. `model` gives the names of the columns."""
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("Exporting needs ONNX: pip install 'worldmodel[onnx]'.")
    with storage.new_file(path, overwrite) as draft:
        program = _traced(module, inputs, outputs)
        program.model.graph.metadata_props.clear()
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with the paths of this machine
        for codec in (model.observation_codec, model.action_codec):
            pictures = [f"{each.name}{list(each.shape)}" for each in codec.raw.pictures]
            program.model.metadata_props[codec.role] = json.dumps(codec.raw.elements + pictures)
        draft.write_bytes(program.model_proto.SerializeToString())


def _traced(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> Any:
    # The exporter reports on its own internals, such as the absence of torchvision.
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                module.eval(),
                (inputs, {}),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=({name: {0: "batch"} for name in inputs},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"torch can't export this network to ONNX: {reason} Use plain tensor operations in it."
        ) from error
    finally:
        for log, level in levels.items():
            log.setLevel(level)
