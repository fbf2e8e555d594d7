"""The encoder, core and heads of every ensemble member, on flat normalised tensors.

Tensors lead with the member axis `E`, then the batch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.common.errors import InputError
from worldmodel.common.settings import Settings
from worldmodel.cores import CoreSettings, Router
from worldmodel.cores.base import scan
from worldmodel.cores.layers import Affine, Map, narrow_layer, without_bias
from worldmodel.cores.stack import Stack, Units
from worldmodel.model.density import MAX_LOG_SCALE, Density, DensityHead
from worldmodel.model.outcome import Outcome, OutcomeHead
from worldmodel.model.preprocessor import Preprocessor, Sequences, history_size
from worldmodel.model.trace import Trace, own_rows

MAX_LAGS = 128
_LIMIT_SLOPE = 100.0
"""The rise in the log-odds of a termination for each standard deviation past a limit."""
_PIECE_ROWS = 512
"""So few rows stay in the processor's cache."""


@dataclass(frozen=True)
class Architecture(Settings):
    """Everything around the core. Every core gets the same."""

    members: Annotated[int, Field(ge=1, le=32)] = 3
    """The size of the ensemble."""
    width: Annotated[int, Field(ge=1, le=2048)] | None = None
    """The hidden width of the encoder and the heads. None takes 48, or more for many columns."""
    components: Annotated[int, Field(ge=1, le=64)] | None = None
    """The Gaussians in the next observation's density. None takes 6, or fewer for many columns."""
    lags: Annotated[int, Field(ge=0, le=MAX_LAGS)] | None = None
    """How many past steps the encoder and the linear model read. None chooses from the data."""
    bypass: bool = True
    """False makes the mean prediction read the core alone, which isolates it for study."""
    feedback: bool = True
    """False never feeds a prediction back: the context sets the state, and the inputs drive it."""
    layers: Annotated[int, Field(ge=1, le=16)] | None = None
    """How many cores are stacked, without feedback. None takes 5 routers, or 2 other cores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feedback and self.layers not in (None, 1):
            raise InputError("Only a model without feedback has layers. Add feedback=False.")
        if not self.feedback and (self.components not in (None, 1) or not self.bypass):
            raise InputError("components and bypass need feedback. Leave them out.")


class State(NamedTuple):
    """All that the next step depends on."""

    history: Tensor  # (E, B, history size), which starts with the observation
    core: Tensor  # (E, B, ...)

    def rows(self, index: Any) -> State:
        return State(self.history[:, index], self.core[:, index])

    def own_rows(self, index: Tensor) -> State:
        return State(*own_rows(self, index))

    def joined(self, other: State) -> State:
        return State(*(torch.cat(parts, 1) for parts in zip(self, other, strict=True)))

    def repeated(self, copies: int) -> State:
        """Each row, `copies` times in a row."""
        return State(*(part.repeat_interleave(copies, 1) for part in self))

    def dealt(self) -> State:
        """Each member's own share of the rows, which come in as many equal runs."""
        rows = torch.arange(self.history.shape[1], device=self.history.device)
        return self.own_rows(rows.view(len(self.history), -1))

    def gathered(self) -> State:
        """The inverse of `dealt`. Every member takes a row as its own member left it."""
        return State(*(p.flatten(0, 1).expand(len(p), *[-1] * (p.ndim - 1)) for p in self))

    def detach(self) -> State:
        """The same state, cut off from the gradients of what led to it."""
        return State(*(part.detach() for part in self))


class Step(NamedTuple):
    """One closed-loop step."""

    state: State
    """Where it led."""
    trace: Trace
    change: Tensor
    """`(E, B, D)`: by how much the observation moved."""


class Network(nn.Module):
    """The weights. The expected change is a linear model's plus a learned correction.

    Without feedback the core is a `Stack`, which predicts the observation itself. The encoder and
    the hidden layer then only turn a context into its state.
    """

    linear: Tensor
    """`(E, features + 1, D)`: the least-squares model, with its bias last."""
    whitening: Tensor
    """`(features, features)`: decorrelates the features, and drops those that never vary."""
    residual: Tensor
    """`(D,)`: the size of the linear model's error, which is the unit of the correction."""
    step_size: Tensor
    low: Tensor
    high: Tensor
    moves: Tensor
    limits: np.ndarray

    def __init__(
        self,
        preprocessor: Preprocessor,
        core: CoreSettings,
        architecture: Architecture,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        scales, members = preprocessor.scales, architecture.members
        self.members, self.lags, self.bypass = members, preprocessor.lags, architecture.bypass
        self.size, actions = len(scales.centre), len(scales.action_centre)
        self.action_size = actions
        self.feedback = architecture.feedback
        width = architecture.width or min(max(16 * round((self.size + actions) / 4), 48), 128)
        features = history_size(self.size, actions, preprocessor.lags) + actions
        self.width, self.features = width, features
        self.encoder = Affine(members, features, width, generator)
        if self.feedback:
            latent = core.width + width * self.bypass
            components = architecture.components or min(max(768 // self.size, 1), 6)
            self.skip = Affine(members, features, self.size, generator, gain=0)
            self.core = core.build(width, members, generator)
            self.hidden = Affine(members, latent, 2 * width, generator)
            self.out = Affine(members, width, self.size, generator, gain=0)
        else:
            layers = architecture.layers or (5 if isinstance(core, Router) else 2)
            sizes = actions, -(-width // 2), self.size
            self.core = Stack(core, layers, sizes, members, generator)
            latent, components, state = self.core.width, 1, len(self.core.start_limits)
            self.hidden = Affine(members, features + width, state, generator, gain=0.1)
        sizes = features, latent, self.size
        self.density = DensityHead(members, sizes, width, components, generator)
        read = features + self.core.width + 2 * self.size
        self.outcome = OutcomeHead(members, read, width, generator)

        self.register_buffer("linear", torch.zeros(members, features + 1, self.size))
        self.register_buffer("whitening", torch.eye(features))
        self.register_buffer("residual", torch.ones(self.size))
        for name in ("step_size", "low", "high", "moves"):
            self.register_buffer(name, torch.zeros(self.size), persistent=False)
        self.use(preprocessor)
        self.eval()

    def from_context(self, history: Tensor) -> Tensor:
        """Without feedback: the core's state after `(E, B, history size)` histories."""
        assert isinstance(self.core, Stack)
        seen = F.pad(history, (0, self.action_size)) @ self.whitening
        return self.core.confine(self.hidden(torch.cat([seen, F.silu(self.encoder(seen))], -1)))

    def use(self, preprocessor: Preprocessor) -> None:
        """Take the step sizes and the output box from the preprocessor's scales."""
        scales = preprocessor.scales
        self.step_size.copy_(torch.from_numpy(scales.change / scales.spread))
        self.low.copy_(torch.from_numpy(scales.normalise(scales.low)))
        self.high.copy_(torch.from_numpy(scales.normalise(scales.high)))
        self.limits = scales.normalise(scales.limits)
        self.moves.copy_(torch.from_numpy(scales.moves))
        # A category's density is a narrow bump, since a spike would make the likelihood infinite.
        floor = np.where(scales.discrete & scales.moves, 0.02, 1e-6)
        self.density.min_log_scale.copy_(torch.from_numpy(np.log(floor)))
        if isinstance(self.core, Stack):
            self.core.units = Units(
                scales.centre, scales.spread, scales.moves, scales.action_spread
            )
            # A free run may err by a column's whole spread, which is many steps' change.
            reach = (1 / self.step_size).nan_to_num(posinf=1).clamp(min=1)
            self.density.max_log_scale.copy_(MAX_LOG_SCALE + reach.log())


class Dynamics:
    """A network's equations, with all work on its weights done once.

    Make a new one after the weights change.
    """

    def __init__(self, network: Network) -> None:
        self.network, self._core_width = network, network.core.width
        self.drive, self.recur = network.core.bind()
        self._inverse_step = (1 / network.step_size).nan_to_num(posinf=0)
        if not network.feedback:
            return
        self._hidden = narrow_layer(*without_bias(network.hidden.weight))
        self._encoder = network.encoder.bind(network.whitening)
        skip, skip_bias = without_bias(network.skip.weight * (network.residual * network.bypass))
        out, out_bias = without_bias(network.out.weight * network.residual)
        linear, bias = without_bias(network.linear)
        self._linear = narrow_layer(linear + network.whitening @ skip, bias + skip_bias + out_bias)
        self._out = out.mT.contiguous()

    def encode(self, features: Tensor) -> Tensor:
        """The core's input `u`."""
        if self.network.feedback:
            return F.silu(self._encoder(features))
        return features[..., features.shape[-1] - self.network.action_size :]

    def start(self, history: Tensor) -> State:
        """The state at a `(B, history size)` history, with nothing known before it."""
        network = self.network
        history = history.expand(network.members, -1, -1)
        if network.feedback:
            inputs = self.encode(F.pad(history, (0, network.action_size)))
            return State(history, network.core.initial(inputs))
        return State(history, network.from_context(history))

    def predict(self, state: State, action: Tensor) -> tuple[Trace, Tensor]:
        """One step under `(E, B, A)` actions: its trace, and the core's next state."""
        features = torch.cat([state.history, action], -1)
        inputs = self.encode(features)
        output, core = self.recur(self.drive(inputs), state.core)
        return self._trace(features, inputs, output), core

    def step(self, state: State, action: Tensor, propagate: Callable[[Trace], Tensor]) -> Step:
        """The one closed-loop step, under `(E, B, A)` actions or shared `(B, A)` ones.

        `propagate` turns what the members predict into the change that is fed back to each.
        """
        if action.ndim == 2:
            action = action.expand(self.network.members, -1, -1)
        trace, core = self.predict(state, action)
        change = propagate(trace)
        return Step(State(self.advance(state.history, action, change), core), trace, change)

    def follow(self, state: State, action: Tensor, x: Tensor) -> State:
        """The state after actions `(B, A)` led to the real `(B, D)`. A NaN is predicted."""
        network, missing = self.network, x.isnan()
        seen = (x.nan_to_num() - state.history[..., : network.size]) * self._inverse_step
        history, core = self.step(state, action, lambda t: t.mean.mean(0).where(missing, seen))[0]
        predicted, lags = history.tensor_split([network.size], -1)
        history = torch.cat([predicted.where(missing, x), lags], -1)
        if not network.feedback:  # a reading makes a new context
            core = core.where(missing.all(-1, keepdim=True), self.start(history[0]).core)
        return State(history, core)

    def warm(self, sequences: Sequences) -> State:
        """The state at the end of real sequences."""
        if not self.network.feedback:
            return self.start(sequences.history[:, -1])
        core = self.start(sequences.history[:, 0]).core
        for _, _, states in self.observe_in_pieces(sequences):
            core = states[-1]
        return State(sequences.history[:, -1].expand(self.network.members, -1, -1), core)

    def advance(self, history: Tensor, action: Tensor, change: Tensor) -> Tensor:
        """The history after the observation moves by `change`, kept inside the output box."""
        network = self.network
        if not network.lags:
            return torch.addcmul(history, change, network.step_size).clamp(
                network.low, network.high
            )
        block = network.size + network.action_size + 1
        x, kept, _ = history.split([network.size, (network.lags - 1) * block, block], -1)
        free = torch.addcmul(x, change, network.step_size)
        boxed = free.clamp(network.low, network.high)
        change = torch.addcmul(change, boxed - free, self._inverse_step)
        known = action.new_zeros(*action.shape[:2], 1)
        return torch.cat([boxed, change, action, known, kept], -1)

    def observe(
        self, sequences: Sequences, core: Tensor | None = None
    ) -> tuple[Trace, Tensor, list[Tensor]]:
        """Run along real data, from the core state `core` or from a cold start.

        Gives the trace and the core's inputs, whose `T·B` rows are in time-major order, and the
        core's T + 1 states. Without feedback, each step's own history sets the state.
        """
        batch, features = len(sequences.history), self._features(sequences)
        inputs = self.encode(features)
        if not self.network.feedback:
            cores = self.start(time_major(sequences.history)).core
            output = self.recur(self.drive(inputs), cores[:, :-batch])[0]
            return self._trace(features, inputs, output), inputs, list(cores.split(batch, 1))
        if core is None:
            core = self.start(sequences.history[:, 0]).core
        outputs, states = scan(self.recur, self.drive(inputs).split(batch, 1), core)
        return self._trace(features, inputs, torch.cat(outputs, 1)), inputs, states

    def observe_in_pieces(
        self, sequences: Sequences
    ) -> Iterator[tuple[Sequences, Trace, list[Tensor]]]:
        """`observe`, a few steps at a time: each piece, its trace and its core states."""
        batch, length = sequences.actions.shape[:2]
        core, steps = None, max(1, _PIECE_ROWS // batch)
        for start in range(0, length, steps):
            piece = sequences.between(start, start + steps)
            trace, _, states = self.observe(piece, core)
            core = states[-1]
            yield piece, trace, states

    def free_run(self, sequences: Sequences) -> Trace:
        """The trace of a model without feedback, from each sequence's first history alone."""
        features = self._features(sequences)
        inputs, state = self.encode(features), self.start(sequences.history[:, 0])
        return self._trace(features, inputs, self.network.core.sequence(inputs, state.core))

    def roll(self, state: State, actions: Tensor) -> Tensor:
        """Feed each member's mean back under `(B, H, A)` actions: `(E, B, H, D)` observations."""
        histories = []
        for action in actions.unbind(1):
            state = self.step(state, action, lambda trace: trace.mean).state
            histories.append(state.history)
        return torch.stack(histories, 2)[..., : self.network.size]

    @cached_property
    def density(self) -> Density:
        """A trace to the distribution of the change in the observation."""
        network = self.network
        # Without feedback, a sample must not change the next one's spread.
        return Density(network.density, network.whitening * network.feedback)

    def sample(self, trace: Trace, generator: torch.Generator) -> Tensor:
        """A random change `(E, N, D)` for each member."""
        return self.density.sample(trace, generator)

    def outcome(self, trace: Trace, change: Tensor) -> Outcome:
        """The reward and the termination of steps that made `change`."""
        features, memory = trace.features, trace.latent[..., : self._core_width]
        if change.ndim < features.ndim:
            change = change.expand(len(features), -1, -1)
        outcome = self._outcome(torch.cat([features, memory, change], -1))
        if self._limits is None:
            return outcome
        x = torch.addcmul(features[..., : self.network.size], change, self.network.step_size)
        return outcome._replace(logit=torch.logaddexp(outcome.logit, self._limits(x).amax(1)))

    @cached_property
    def _limits(self) -> Map | None:
        """Observations to the log-odds `(E, limits, N)` that each limit has been passed."""
        network = self.network
        side, column = np.isfinite(network.limits).nonzero()
        if not len(side):
            return None
        slope, floats = (2 * side - 1) * _LIMIT_SLOPE, network.moves.new_tensor
        matrix = floats(np.equal.outer(np.arange(network.size), column) * slope)
        bias = floats(-slope * network.limits[side, column])
        return narrow_layer(matrix.expand(network.members, -1, -1), bias.view(1, 1, -1))

    @cached_property
    def _outcome(self) -> Callable[[Tensor], Outcome]:
        """The head also reads the next observation, which is linear in its other inputs."""
        network, size = self.network, self.network.size
        moves, memory = network.moves.diag(), network.moves.new_ones(self._core_width).diag()
        arrival = torch.cat([moves * network.step_size, moves], 1)
        mixing = torch.block_diag(network.whitening, memory, arrival)
        mixing[:size, -2 * size : -size] = moves
        return network.outcome.bind(mixing)

    def disagreement(self, trace: Trace) -> Tensor:
        """The spread `(N,)` of the members' means, in units of a typical step's change."""
        variance = (trace.mean - trace.mean.mean(0)).square().mean(0) @ self._shares
        # The floor keeps the gradient finite where the members agree.
        return variance.clamp(min=1e-30).sqrt().nan_to_num(nan=1e6, posinf=1e6)

    @cached_property
    def _shares(self) -> Tensor:
        return self.network.moves / self.network.moves.sum().clamp(min=1)

    def _features(self, sequences: Sequences) -> Tensor:
        features = torch.cat([sequences.history[:, :-1], sequences.actions], -1)
        return time_major(features).expand(self.network.members, -1, -1)

    def _trace(self, features: Tensor, inputs: Tensor, output: Tensor) -> Trace:
        if not self.network.feedback:
            predicted, x = (part[..., : self.network.size] for part in (output, features))
            return Trace(features, output, (predicted - x) * self._inverse_step)
        latent = torch.cat([output, inputs], -1) if self.network.bypass else output
        # Gated units multiply their inputs, as physical laws do, and so extrapolate them better.
        gate, value = self._hidden(latent).chunk(2, 1)
        mean = torch.baddbmm(self._linear(features), self._out, F.silu(gate) * value)
        return Trace(features, latent, mean.mT)


def time_major(values: Tensor) -> Tensor:
    """`(B, T, ...)` to `(T·B, ...)`, in the order of the rows of `Dynamics.observe`."""
    return values.transpose(0, 1).flatten(0, 1)
