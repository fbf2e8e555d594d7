"""A model's tensor interface: `observe` gives a state, and `rollout` imagines on from it."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.common.devices import threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.randomness import numpy_generator, torch_generator
from worldmodel.common.settings import require_count
from worldmodel.data.spaces import Codec
from worldmodel.model.circles import OnCircles, find_circles
from worldmodel.model.counts import Counted
from worldmodel.model.files import Parts
from worldmodel.model.latents import latent as latent_of
from worldmodel.model.network import Dynamics, Network, State, Step
from worldmodel.model.outcome import Outcome
from worldmodel.model.sampling import Propagation, Sampler
from worldmodel.model.scales import Scales
from worldmodel.model.trace import Trace

type Policy = Callable[[Tensor], Tensor]


class Trajectory:
    """B imagined futures of H steps, as tensors in the data's units.

    Each is worked out when it is first read. Rows go on past a termination.
    """

    def __init__(
        self, model: TensorModel, dynamics: Dynamics, steps: list[Step], actions: list[Tensor]
    ) -> None:
        self._model, self._dynamics, self._steps, self._actions = model, dynamics, steps, actions
        self._split = steps[0].change.shape[1] < len(actions[0])

    @property
    def state(self) -> State:
        """The state after the last step, for another `rollout` or `observe`."""
        state = self._steps[-1].state
        return state.gathered() if self._split else state

    @property
    def states(self) -> list[State]:
        """The state after each step, as the next one read it."""
        return [step.state for step in self._steps]

    @cached_property
    def observations(self) -> Tensor:
        """`(B, H, obs)`: where each step led."""
        size = self._model.network.size
        rows = [_rows(step.state.history[..., :size], self._split) for step in self._steps]
        return self._model.units.denormalise(torch.stack(rows, 1))

    @cached_property
    def latents(self) -> Tensor:
        """`(B, H, L)`: the same as the latent vectors that a policy with memory reads."""
        return torch.stack([latent_of(self._model.network, s.state) for s in self._steps], 1)

    @cached_property
    def actions(self) -> Tensor:
        """`(B, H, act)`."""
        return torch.stack(self._actions, 1)

    @cached_property
    def rewards(self) -> Tensor:
        """`(B, H)`: each step's expected reward. Data without rewards gives 0."""
        model = self._model
        if not model.has_rewards:
            return self._zeros()
        expected = self._by_row(self._outcome.expected_reward(model.terminates))
        return model.units.denormalise_rewards(expected)

    @cached_property
    def terminations(self) -> Tensor:
        """`(B, H)`: the chance that each step ends its episode."""
        if not self._model.terminates:
            return self._zeros()
        return self._by_row(self._outcome.logit.sigmoid())

    @cached_property
    def disagreement(self) -> Tensor:
        """`(B, H)`: the spread of the members' predictions, in units of a typical step's change."""
        if self._split:
            raise InputError("Disagreement needs every member's view of a row. Use split=False.")
        return self._by_row(self._dynamics.disagreement(self._trace)[None])

    @cached_property
    def _trace(self) -> Trace:
        """Of the latent, it has only the core's part, which is all that is read here."""
        width, traces = self._model.network.core.width, (step.trace for step in self._steps)
        return Trace.joined(each._replace(latent=each.latent[..., :width]) for each in traces)

    @cached_property
    def _outcome(self) -> Outcome:
        return self._dynamics.outcome(self._trace, torch.cat([s.change for s in self._steps], 1))

    def _zeros(self) -> Tensor:
        return self._steps[0].change.new_zeros(len(self._actions[0]), len(self._steps))

    def _by_row(self, values: Tensor) -> Tensor:
        """`(E, H · columns)` to `(B, H)`."""
        values = values.unflatten(1, (len(self._steps), -1)).mT
        return values.flatten(0, 1) if self._split else values.mean(0)


@dataclass(eq=False, repr=False)
class TensorModel(Parts):
    """The part of `WorldModel` that is batched and differentiable.

    Tensors hold flat columns, in which a category is one-hot. Arrays are members of the spaces.
    """

    @property
    def has_rewards(self) -> bool:
        return len(self.preprocessor.scales.reward) > 0

    @property
    def device(self) -> torch.device:
        return self.preprocessor.device

    def observe(
        self,
        observations: Any,
        actions: Any = None,
        disturbances: Any = None,
        *,
        state: State | None = None,
    ) -> State:
        """The state after a history.

        Args:
            observations: `(B, C, obs)`. The model predicts through any NaN after the first row.
            actions: `(B, C - 1, act)`: those between the observations.
            disturbances: `(B, C - 1, columns)`, if the model has any.
            state: What was known at the first observation. None knows nothing before it.
        """
        seen = self._flat(self.observation_codec, observations, missing=True)
        if not seen.shape[:2].numel():
            raise InputError("There are no observations. Give at least one row of at least one.")
        shape = len(seen), seen.shape[1] - 1
        taken = self._flat(self.action_codec, actions, shape)
        inputs = torch.cat([taken, self._flat(self.disturbance_codec, disturbances, shape)], -1)
        dynamics, preprocessor, whole = self.dynamics(), self.preprocessor, 1
        with threads_for(len(seen)):
            if state is None:
                whole = int(seen.isnan().any(2).any(0).cumsum(0).eq(0).sum())
                if not whole:
                    raise InputError("The first observation has a NaN. Begin at a complete one.")
                state = self.warm(dynamics, seen[:, :whole], inputs[:, : whole - 1])
            self._require_state(state, len(seen))
            scales = preprocessor.scales_for(seen)
            later = (
                scales.normalise_actions(inputs[:, whole - 1 :]),
                scales.normalise(seen[:, whole:]),
            )
            for step in zip(*(preprocessor.floats(part).unbind(1) for part in later), strict=True):
                state = dynamics.follow(state, *step)
        return state

    def rollout(
        self,
        state: State,
        actions: Any = None,
        sample: bool = False,
        *,
        steps: int | None = None,
        disturbances: Any = None,
        seed: int | None = None,
        latent: bool = False,
        split: bool = False,
    ) -> Trajectory:
        """Imagine on from a state. Gradients flow to the actions, the policy and the state.

        Args:
            state: From `observe`, or from an earlier rollout.
            actions: `(B, H, act)`, or a policy from observations `(B, obs)` to actions `(B, act)`.
                They are not clipped to their space.
            sample: Whether each row draws its steps, from one member. Otherwise it follows the
                members' mean.
            steps: H, for a policy or a model without actions.
            disturbances: `(B, H, columns)`, if the model has any.
            seed: For `sample`.
            latent: Whether the policy reads the latent vector in place of the observation.
            split: Whether each member takes an equal share of the rows, and predicts only those.
                This is as many times faster as there are members, and gives no disagreement.
        """
        batch, members = self._require_state(state), self.network.members
        if split and (latent or batch % members):
            raise InputError(f"split needs a multiple of {members} rows, and latent=False.")
        if callable(actions) or actions is None or steps is not None:
            require_count("steps", steps, 1)
        plan = None
        if not callable(actions):
            plan = self._flat(self.action_codec, actions, (batch, steps)).float()
            require_count("The number of actions in a row", steps := plan.shape[1], 1)
        measured = self._flat(self.disturbance_codec, disturbances, (batch, steps)).float()

        dynamics, units = self.dynamics(), self.units
        generator = torch_generator(numpy_generator(seed), self.device) if sample else None
        propagation = self.propagation(dynamics, generator, None if split else batch)
        state, done = state.dealt() if split else state, []

        def normalised(action: Tensor, disturbance: Tensor) -> Tensor:
            inputs = torch.cat([action, disturbance], -1) if disturbance.numel() else action
            inputs = units.normalise_actions(inputs.float())
            return inputs.unflatten(0, (members, -1)) if split else inputs

        taken = [] if plan is None else list(plan.unbind(1))
        planned = () if plan is None else normalised(plan, measured).unbind(-2)
        with threads_for(batch):
            for h in range(measured.shape[1]):
                if plan is None:
                    taken.append(self._chosen(actions, state, latent, split))
                inputs = planned[h] if planned else normalised(taken[h], measured[:, h])
                done.append(dynamics.step(state, inputs, propagation))
                state = done[-1].state
        return Trajectory(self, dynamics, done, taken)

    def dynamics(self) -> Dynamics:
        """The equations that every free run follows. No gradient reaches the weights."""
        if self.counts is not None:
            codecs = self.observation_codec, self.action_codec
            return Counted(self._frozen, self.preprocessor.scales, self.counts, *codecs)
        if len(self._circles):
            return OnCircles(self._frozen, self.preprocessor.scales, self._circles)
        return Dynamics(self._frozen)

    def propagation(
        self, dynamics: Dynamics, generator: torch.Generator | None, shared: int | None
    ) -> Propagation:
        """How rows move on: by samples if there is a `generator`, and otherwise by the mean.

        `shared` is the number of rows, if all members see them. None gives each member its own.
        """
        if generator is None:
            return Propagation(average=shared is not None)
        sampler = Sampler(dynamics, self.preprocessor, self.observation_codec.one_hot, generator)
        if shared is None:
            return Propagation(sampler)
        members = self.network.members
        offset = int(torch.randint(members, (), generator=generator, device=self.device))
        return Propagation(sampler, (torch.arange(shared, device=self.device) + offset) % members)

    def warm(self, dynamics: Dynamics, observations: Any, inputs: Any) -> State:
        """`observe`, unchecked, for flat `(B, C, D)` observations and `(B, C - 1, A)` inputs."""
        return dynamics.warm(self.preprocessor.sequences(observations, inputs))

    def run(
        self,
        dynamics: Dynamics,
        state: State,
        inputs: Iterable[Tensor],
        generator: torch.Generator | None,
    ) -> Iterator[Step]:
        """`rollout` under normalised inputs `(B, A)`, for runs too long to keep."""
        propagation = self.propagation(dynamics, generator, state.history.shape[1])
        for each in inputs:
            step = dynamics.step(state, each, propagation)
            state = step.state
            yield step

    @cached_property
    @torch.inference_mode(False)
    def units(self) -> Scales:
        """The scales, as tensors like the network's."""
        return self.preprocessor.scales.converted(self.preprocessor.floats)

    @cached_property
    @torch.inference_mode(False)
    def _frozen(self) -> Network:
        """A twin of the network that shares its memory, and records no gradients."""
        network = self.network
        twins: dict[int, Any] = {id(buffer): buffer for buffer in network.buffers()}
        twins |= {id(p): nn.Parameter(p.detach(), False) for p in network.parameters()}
        return copy.deepcopy(network, twins)

    @cached_property
    def _circles(self) -> np.ndarray:
        return find_circles(self.preprocessor.scales, self.starts)

    def _chosen(self, policy: Policy, state: State, latent: bool, split: bool) -> Tensor:
        """The policy's checked actions."""
        if latent:
            seen = latent_of(self.network, state)
        else:
            seen = self.units.denormalise(_rows(state.history[..., : self.network.size], split))
        action, shape = policy(seen), (len(seen), self.action_codec.size)
        if not torch.is_tensor(action) or action.shape != shape:
            raise InputError(f"The policy must give a tensor of shape {shape}.")
        return action

    def _require_state(self, state: State, rows: int | None = None) -> int:
        if not isinstance(state, State):
            raise InputError(f"A state comes from observe or rollout, not {type(state).__name__}.")
        if rows not in (None, found := state.history.shape[1]):
            raise InputError(f"The state has {found} rows, and the observations {rows}.")
        return found

    def _flat(
        self,
        codec: Codec,
        values: Any,
        shape: tuple[int | None, int | None] = (None, None),
        missing: bool = False,
    ) -> Tensor:
        """`values` as a checked tensor `(B, T, columns)`. None in `shape` allows any size."""
        if values is None:
            if codec.size and shape[1] != 0:
                raise InputError(f"The model reads the {codec.role}s {codec.elements}. Give them.")
            return torch.zeros(shape[0] or 0, shape[1] or 0, codec.size, device=self.device)
        if isinstance(values, Tensor) and values.is_floating_point() and values.ndim >= 3:
            flat = values.flatten(2)
        elif missing and codec.space.shape == (codec.size,) and np.ndim(values) == 3:
            flat = torch.tensor(np.asarray(values, np.float64))
        else:
            members = values.numpy(force=True) if isinstance(values, Tensor) else values
            flat = torch.from_numpy(codec.encode(members, 2))
        wanted = (*shape, codec.size)
        if any(size not in (None, found) for size, found in zip(wanted, flat.shape, strict=True)):
            sizes = ", ".join("any" if size is None else str(size) for size in wanted)
            raise InputError(f"The {codec.role}s have shape {tuple(flat.shape)}. Give ({sizes}).")
        if (flat.abs() == math.inf).any() or (not missing and flat.isnan().any()):
            raise InputError(f"The {codec.role}s hold a value that is not finite. Replace it.")
        return flat.to(self.device, self.preprocessor.precision)


def _rows(values: Tensor, split: bool) -> Tensor:
    """`(E, columns, ·)` to `(B, ·)`."""
    return values.flatten(0, 1) if split else values[0]
