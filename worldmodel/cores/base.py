"""The interface that every recurrent core implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from worldmodel.common.settings import require_count
from worldmodel.cores.layers import Map

Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""`(drive (E, B, ·), state (E, B, ...))` to `(output (E, B, width), next state)`."""

type Size = Annotated[int, Field(ge=1, le=1024)]


@dataclass(frozen=True)
class CoreSettings(ABC):
    """Describes a core, and builds it. Saved models find a subclass again by its class name."""

    width: Size = 32
    """The size of the core's output."""

    kinds: ClassVar[dict[str, type[CoreSettings]]] = {}

    def __init_subclass__(cls) -> None:
        CoreSettings.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        # A custom core's own fields may be of any type, so only the built-in ones are `Settings`.
        require_count("width", self.width, 1, 1024)

    @property
    def name(self) -> str:
        """What reports call this core."""
        return type(self).__name__.lower()

    @abstractmethod
    def build(
        self, input_size: int, members: int = 1, generator: torch.Generator | None = None
    ) -> Core:
        """A new core with random weights for each of `members` ensemble members."""

    def build_layer(self, input_size: int, members: int, generator: torch.Generator | None) -> Core:
        """The same, as one layer of a model without feedback."""
        return self.build(input_size, members, generator)


class Core(nn.Module, ABC):
    """A recurrence for `E` ensemble members at once.

    A step has two parts. The drive depends on the input alone, so a known input sequence is
    projected in one product. The rest needs the state, and runs in the time loop.
    """

    start_limit = 1.0
    """Without feedback, the context sets each entry of the state to within this."""

    def __init__(self, settings: CoreSettings, members: int) -> None:
        super().__init__()
        self.width = settings.width
        self.members = members

    @abstractmethod
    def bind(self) -> tuple[Map, Step]:
        """The drive and the step as functions, with all work on the weights already done."""

    def initial(self, inputs: Tensor) -> Tensor:
        """The state before the first step, given `(E, B, input_size)` inputs."""
        return inputs.new_zeros(*inputs.shape[:2], self.width)

    def regulariser(
        self, inputs: Tensor, states: Tensor, surprising: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """A term for the training loss, summed over members.

        `inputs` `(E, N, input_size)` and `states` `(E, N, ...)` are what N steps started from, and
        `surprising` `(E, N)` marks the steps that the model predicted badly.
        """
        return inputs.new_zeros(())

    def prolong(self, steps: int) -> None:
        """Set new weights so that some of the state lasts `steps`, and gradients reach that far."""

    def adapt(self) -> None:
        """Change the core's structure if training has shown the need. Called between updates."""

    def sequence(self, inputs: Tensor, state: Tensor) -> Tensor:
        """The outputs `(E, T·B, width)` along time-major `(E, T·B, input_size)` inputs."""
        drive, step = self.bind()
        return torch.cat(scan(step, drive(inputs).split(state.shape[1], 1), state)[0], 1)

    def forward(self, inputs: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run a sequence, as `nn.GRU(batch_first=True)` does.

        `(B, T, input_size)` gives `(B, T, width)` and the last state, which leads with `(E, B)`.
        An ensemble takes and gives a leading member axis.
        """
        sequence = inputs if inputs.ndim == 4 else inputs.unsqueeze(0)
        drive, step = self.bind()
        if state is None:
            state = self.initial(sequence[:, :, 0])
        drives = drive(sequence.flatten(1, 2)).unflatten(1, sequence.shape[1:3])
        outputs, states = scan(step, drives.unbind(2), state)
        output = torch.stack(outputs, 2)
        return output if inputs.ndim == 4 else output.squeeze(0), states[-1]


def scan(
    step: Step, drives: tuple[Tensor, ...], state: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """The T outputs and the T + 1 states, the given one first, along T drives."""
    outputs, states = [], [state]
    for drive in drives:
        output, state = step(drive, state)
        outputs.append(output)
        states.append(state)
    return outputs, states
