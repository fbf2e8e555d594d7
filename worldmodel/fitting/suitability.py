"""Says when the data needs what a model without feedback can't do."""

from collections.abc import Callable

import numpy as np

from worldmodel.analysis import stack
from worldmodel.common.notices import warn
from worldmodel.cores.stack import Stack
from worldmodel.fitting.dataset import Dataset
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State

_RUNS, _STEPS = 32, 256
_ACCURATE = 0.05
"""A free-run error below this, in standard deviations, leaves little for feedback to gain."""
_REMEMBERED = 0.5
_REMEDY = "Fit with feedback=True, which has no bound on its predictions."


def check_suitability(
    model: WorldModel, dataset: Dataset, rival: Callable[[], WorldModel], rng: np.random.Generator
) -> None:
    """Warn if the system outlasts a router's memory, or if a `rival` with feedback does far better.

    Both are judged on free runs over the steps that the first member held out.
    """
    steps = min(_STEPS, dataset.usual_length())
    held = dataset.held_out(_RUNS, rng)[:_RUNS]
    room = np.maximum(dataset.age(held) - model.preprocessor.lags, 0)  # after a whole context
    first = held - rng.integers(np.minimum(room, steps - 1) + 1)
    at, valid = dataset.following(first, steps)
    counts = (dataset.validates_on(at)[0] & valid)[..., None] & dataset.measured(at)
    truth = dataset.raw(first, steps)[0][:, 1:]
    scales, core = model.preprocessor.scales, model.network.core
    counts &= scales.moves

    def run(model: WorldModel, shift: int = 0) -> np.ndarray:
        dynamics = model.dynamics()
        sequences = dataset.windows(model.preprocessor, first, steps, dataset.age(first)).sequences
        state = State(*(part.roll(shift, 1) for part in dynamics.start(sequences.history[:, 0])))
        predicted = dynamics.roll(state, sequences.actions)[0].numpy(force=True)
        return model.preprocessor.scales.denormalise(predicted)

    def size(errors: np.ndarray) -> float:
        return float(np.sqrt(np.square(errors / scales.spread).sum() / max(counts.sum(), 1)))

    ours = run(model)
    error = size((ours - truth) * counts)
    if error > _ACCURATE and (other := size((run(rival()) - truth) * counts)) < error / 2:
        warn(
            f"This data needs feedback: on held-out steps a free run errs by {error:.2g} standard "
            f"deviations without it, and by {other:.2g} after a short fit with it. That happens "
            f"with a limit cycle, an unstable equilibrium or several stable ones. {_REMEDY}"
        )
    elif isinstance(core, Stack) and stack.contracts(core) and steps > 1:
        gaps = ((ours - run(model, 1)) / scales.spread)[valid[:, -1]][..., scales.moves]
        early, late = (np.sqrt(np.square(gaps[:, step]).sum()) for step in (0, -1))
        if late > _REMEMBERED * early:
            warn(
                f"The system still shows its start after {steps} steps, and may need feedback: a "
                "limit cycle, an integrator or an unstable equilibrium never forgets it, whereas "
                f"this router must. Trust no longer run. {_REMEDY}"
            )
