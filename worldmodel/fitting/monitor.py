"""Shows a fit's progress, as a bar and in TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from worldmodel.common.progress import progress_bar
from worldmodel.common.storage import PathLike

Report = Callable[[int, float, float | None], None]
"""Told of each update's number and loss, and of the mean held-out score where one was taken."""


@contextmanager
def monitor(
    stage: str, updates: int, progress: bool | None, log_dir: PathLike | None
) -> Iterator[Report]:
    """A report for one stage. With `progress=None`, the bar shows only on a terminal."""
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar(progress, total=updates, desc=stage, leave=False))
        writer = None
        if log_dir is not None:
            from torch.utils.tensorboard import SummaryWriter

            writer = stack.enter_context(SummaryWriter(str(log_dir)))

        def report(update: int, loss: float, score: float | None) -> None:
            bar.update(update - bar.n)
            if score is not None:
                bar.set_postfix(held_out=f"{score:.3f}", refresh=False)
                if writer is not None:
                    writer.add_scalar(f"{stage}/loss", loss, update)
                    writer.add_scalar(f"{stage}/held_out", score, update)

        yield report
