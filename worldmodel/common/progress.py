"""Progress bars."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(shown: bool | None, **options: Any) -> tqdm:
    """A bar with tqdm's `options`. With None, it shows only on a terminal."""
    return tqdm(disable=None if shown is None else not shown, **options)
