"""Cuts work on many rows into pieces that stay in the processor's cache."""


def pieces(rows: int, size: int) -> list[slice]:
    """Consecutive ranges of at most `size` rows."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
