"""A run's rounds, for TensorBoard."""

from numbers import Real
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from worldmodel.common import storage


def write_events(folder: Path, rounds: list[dict[str, Any]], began: float) -> None:
    """Replace the one events file, so that a kill can neither drop a round nor double it."""
    events = [Event(wall_time=began, file_version="brain.Event:2")]
    for record in rounds:
        event = Event(wall_time=events[-1].wall_time + record["seconds"], step=record["real_steps"])
        for name, value in record.items():
            if isinstance(value, Real):
                event.summary.value.add(tag=f"round/{name}", simple_value=float(value))
        events.append(event)
    # TensorBoard would read a draft that was named after the file.
    with storage.drafting(folder) as draft:
        with draft.open("wb") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
        folder.mkdir(exist_ok=True)
        storage.publish(draft, folder / "events.out.tfevents.rounds")
