"""Real steps, from one environment or a vector of them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from worldmodel.common.errors import InputError
from worldmodel.common.generators import Generators
from worldmodel.common.randomness import settled_seed
from worldmodel.common.stopping import stoppable
from worldmodel.common.storage import PathLike
from worldmodel.data.collecting.environments import EnvLike, digest, identify, make_env
from worldmodel.data.collecting.journal import Journal
from worldmodel.data.collecting.policies import Actor, Explorer, make_actor
from worldmodel.data.collecting.recording import record
from worldmodel.data.collecting.vectors import (
    OVERWRITTEN,
    FinalObservations,
    autoreset_mode,
    guarding_final_observations,
)
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec, action_codec, require_few_columns
from worldmodel.data.step_rows import NO_MODE

MAX_VALUES = 2**31  # steps × flat columns


def collect(
    env: EnvLike,
    steps: int,
    policy: Any = None,
    seed: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    disturbances: Sequence[str] = (),
) -> Rollouts:
    """Take exactly `steps` steps in an id, an `Env`, a `VectorEnv` or a factory's environment.

    `policy` is None to explore, an object with SB3's `predict`, or a function from one observation
    to one action. Whatever stops the collection, Ctrl-C included, carries the steps taken so far
    as `error.rollouts`. Each step is also written to the folder `out` as it is taken, and `resume`
    fills that folder up to `steps` with new episodes. `disturbances` names keys or columns of the
    observation that the result holds as disturbances. The folder keeps the whole observation.
    """
    disturbances = [disturbances] if isinstance(disturbances, str) else disturbances
    if resume and out is None:
        raise InputError("resume=True needs `out`, the folder to go on with")
    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(stoppable())
        stack.enter_context(Generators(settled_seed(seed)).lent())
        collector = stack.enter_context(closing(Collector(env, seed, env_kwargs)))
        collector.prepare(steps, policy)
        if disturbances:
            collector.observation_codec.without(disturbances)  # refuse before the first step
        if out is not None:
            stack.enter_context(collector.recording(out, resume))
        if collector.steps:
            rng = np.random.default_rng([settled_seed(seed), collector.steps])
            fresh = int(rng.integers(2**31))
            stack.enter_context(Generators(fresh).lent())
            collector.reseed(fresh)  # or else the stored episodes would be repeated
        if steps > collector.steps:
            collector.run(steps - collector.steps, policy)
    rollouts = collector.rollouts()
    return rollouts.with_disturbances(*disturbances) if disturbances else rollouts


class Collector:
    """Collects in instalments: each `run` continues the episode in progress."""

    def __init__(
        self, env: EnvLike, seed: int | None = None, env_kwargs: dict[str, Any] | None = None
    ) -> None:
        seed = None if seed is None else settled_seed(seed)
        self._env_kwargs = env_kwargs or {}
        self.env = make_env(env, **self._env_kwargs)
        self._owned = self.env is not env
        self._lanes = self.env.num_envs if isinstance(self.env, VectorEnv) else None
        prefix = "single_" if self._lanes else ""
        declared: list[Any] = [
            getattr(self.env, prefix + name, None) for name in ("observation_space", "action_space")
        ]
        try:
            self.observation_codec = Codec(declared[0])
            self.action_codec = action_codec(declared[1])
            require_few_columns(self.observation_codec, self.action_codec)
        except InputError:
            self.close()
            raise
        self._compute_reward = getattr(self.env.unwrapped, "compute_reward", None)
        self._journal = Journal(self.observation_codec, self.action_codec)
        self.reseed(seed)
        self._wanted = 0
        self._running = False
        self._finals = FinalObservations(self.observation_codec)
        self._observation: Any = None

    @property
    def steps(self) -> int:
        """Steps stored so far. A vector's surplus steps wait for the next `run`."""
        return min(self._wanted, self._journal.steps)

    def reseed(self, seed: int | None) -> None:
        """Seed the exploration and the next reset."""
        self._seed = seed
        self._explorer = Explorer(self.action_codec, self._lanes or 1, seed)
        self._policy: Any = None
        self._actor: Actor = self._explorer

    def source(self) -> dict[str, Any]:
        """What must be the same in the environment for its steps to be added to."""
        return identify(self.env, self._env_kwargs) | {
            f"{codec.role}_space": digest(codec.to_json())
            for codec in (self.observation_codec, self.action_codec)
        }

    @contextmanager
    def recording(self, out: PathLike, resume: bool = False) -> Iterator[None]:
        """Write each step to the folder `out`, after the steps there. Enter it before any `run`."""
        journal = self._journal

        def kept() -> int:
            return self.steps if self._lanes else journal.steps

        with record(out, journal, self.source(), resume, kept):
            self._wanted = journal.steps
            yield

    def prepare(self, steps: int, policy: Any) -> None:
        """Check the arguments of a `run`, and take no step."""
        codec = self.observation_codec
        most = MAX_VALUES // (codec.size + codec.pixels + self.action_codec.size) - self.steps
        if not isinstance(steps, int | np.integer) or not 1 <= steps <= most:
            raise InputError(f"steps is {steps!r}; give a whole number from 1 to {most:,}")
        if policy is None:
            self._actor = self._explorer
        elif policy is not self._policy:
            self._actor = make_actor(
                policy, self.observation_codec.space, self.action_codec, self._lanes
            )
        self._policy = policy

    def run(self, steps: int, policy: Any = None) -> None:
        """Take `steps` more steps. A policy keeps its memory until another one is passed."""
        self.prepare(steps, policy)
        known, self._wanted = self.steps, self.steps + int(steps)
        try:
            self._advance(known)
            if self._journal.log is not None:
                self._journal.log.flush()
        except BaseException as error:
            self._running = False
            error.rollouts = kept = self.rollouts()  # type: ignore[attr-defined]
            where = f"collection stopped at step {kept.steps + 1} and kept {kept.steps} steps"
            if isinstance(error, InputError):
                error.args = (f"{where}: {error}",)
            else:
                error.add_note(f"{where} in this exception's .rollouts")
            raise

    def rollouts(self) -> Rollouts:
        """Everything so far, the episode in progress included."""
        return replace(self._journal.rollouts(self.steps), compute_reward=self._compute_reward)

    def ended(self) -> np.ndarray:
        """Whether the environment itself ended each episode of `rollouts()`."""
        return self._journal.ended(self.steps)

    def close(self) -> None:
        """Close the environment, unless the caller made it."""
        if self._owned:
            self.env.close()

    def _advance(self, known: int) -> None:
        """From `known` steps to the number wanted."""
        step = self._step_vector if self._lanes else self._step_single
        with guarding_final_observations(self.env):
            while self._journal.steps < self._wanted:
                if not self._running:
                    self._reset()
                step()

    def _reset(self) -> None:
        seed, self._seed = self._seed, None
        if seed is not None and self._lanes:
            # Gymnasium seeds lane i with seed + i, so nearby seeds would share most of their lanes.
            seed = int(np.random.default_rng(seed).integers(2**31))
        self._episodes = self._journal.begin(self._open(seed))

    def _open(self, seed: int | None) -> np.ndarray:
        """Reset the environment, and give its packed observations `(lanes, elements)`."""
        self._observation, _ = self.env.reset(seed=seed)
        packed = self.observation_codec.row(self._observation, 1 if self._lanes else 0)
        self._starts = np.ones(self._lanes or 1, bool)
        self._ended, self._running = ~self._starts, True
        return np.atleast_2d(packed)

    def _choose(self) -> np.ndarray:
        """Packed actions `(lanes, elements)`, inside their bounds, as they are sent and stored."""
        actions, codec = self._actor(self._observation, self._starts), self.action_codec
        if self._actor is self._explorer:
            return actions
        actions = np.minimum(np.maximum(actions, codec.packed_low), codec.packed_high)
        return np.where(codec.packed_whole, np.rint(actions), actions)

    def _step_single(self) -> None:
        self._journal.add(1, self._episodes, *self._send(self._choose()[0]))

    def _send(self, action: np.ndarray) -> tuple[Any, ...]:
        """One step of a single environment, as the journal's fields."""
        self._observation, reward, terminated, truncated, info = self.env.step(
            self.action_codec.unpack(action)
        )
        packed = self.observation_codec.row(self._observation, 0)
        if not (isinstance(reward, float | int) and math.isfinite(reward)):
            reward = _rewards(reward, 1)
        mode = info.get("mode")
        mode = mode if isinstance(mode, int | np.integer) else NO_MODE
        self._starts, self._running = self._ended, not (terminated or truncated)
        return packed, action, reward, terminated, not self._running, mode

    def _step_vector(self) -> None:
        actions, pack = self._choose(), self.observation_codec.row
        self._observation, rewards, terminated, truncated, info = self.env.step(
            self.action_codec.unpack(actions)
        )
        autoreset = autoreset_mode(self.env)
        ended = np.logical_or(terminated, truncated)
        packed = pack(self._observation, 1)
        arrived, modes, doubtful = packed, _modes(info, len(ended)), False
        if autoreset is AutoresetMode.SAME_STEP and ended.any():
            arrived = packed.copy()
            arrived[ended] = [pack(info["final_obs"][lane], 0) for lane in np.flatnonzero(ended)]
            if isinstance(self.env.unwrapped, AsyncVectorEnv):
                doubtful = self._finals.doubtful(arrived[ended], packed[ended])
            modes = np.where(ended, _modes(info.get("final_info", {}), len(ended)), modes)

        real = ~self._ended  # under NEXT_STEP, the step after an ending only resets
        real &= ~(ended & doubtful)
        rewards = _rewards(rewards, len(ended))
        columns = self._episodes, arrived, actions, rewards, terminated, ended, modes
        self._journal.add(int(real.sum()), *(np.asarray(column)[real] for column in columns))
        if doubtful:
            raise InputError(OVERWRITTEN)

        if autoreset is AutoresetMode.NEXT_STEP:
            self._starts, self._ended = self._ended, ended & real
        else:
            self._starts = ended
        if autoreset is AutoresetMode.DISABLED and ended.any():
            self._observation, _ = self.env.reset(options={"reset_mask": ended.copy()})
            packed = pack(self._observation, 1)
        if self._starts.any():
            self._episodes[self._starts] = self._journal.begin(packed[self._starts])


def _rewards(rewards: Any, lanes: int) -> np.ndarray:
    values = np.asarray(rewards, np.float64).ravel()
    if len(values) != lanes:
        raise InputError(f"the reward has shape {np.shape(rewards)}; return one number a step")
    if not np.isfinite(values).all():
        lane = np.isfinite(values).argmin()
        value, where = str(values[lane]).replace("nan", "NaN"), f" at index [{lane}]" * (lanes > 1)
        raise InputError(f"the reward is {value}{where}; it must be a finite number")
    return values


def _modes(info: dict[str, Any], lanes: int) -> np.ndarray:
    modes = np.asarray(info.get("mode"))
    if modes.dtype.kind not in "iu" or modes.shape != (lanes,):
        return np.full(lanes, NO_MODE)
    return np.where(info.get("_mode", True), modes.astype(np.int64), NO_MODE)
