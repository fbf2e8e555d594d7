"""The optimiser of `fit`, in the form that SB3 expects."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from worldmodel.fitting import Soap


class SoapOptimiser(torch.optim.Optimizer):
    """SOAP, which needs far fewer updates than Adam does on small networks."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        super().__init__(params, {"lr": lr})
        self._soap = Soap(self.param_groups[0]["params"], momentum=0.9, members=False)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._soap.step(self.param_groups[0]["lr"] * min((int(self._soap.updates) + 1) / 20, 1))

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._soap.state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for ours, stored in zip(self._soap.state(), state_dict["moments"], strict=True):
            ours.copy_(stored)
