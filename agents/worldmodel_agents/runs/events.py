"""A run's rounds, for TensorBoard."""

import time
from numbers import Real
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from worldmodel.common import storage


def write_event(folder: Path, record: dict[str, Any]) -> None:
    """Give a round a file of its own, named so that it sorts after the earlier ones.

    An open TensorBoard finds new files but not replaced ones, and a round that is played again
    after a kill must not stand twice.
    """
    event = Event(wall_time=time.time(), step=record["real_steps"])
    for name, value in record.items():
        if isinstance(value, Real):
            tag = name if "/" in name else f"round/{name}"
            event.summary.value.add(tag=tag, simple_value=float(value))
    # TensorBoard would read a draft that was named after the file.
    with storage.drafting(folder) as draft:
        with draft.open("wb") as file:
            for each in (Event(wall_time=event.wall_time, file_version="brain.Event:2"), event):
                RecordWriter(file).write(each.SerializeToString())
        folder.mkdir(exist_ok=True)
        storage.publish(draft, folder / f"events.out.tfevents.rounds.{event.step:010}")
