"""The error that marks a malformed command line."""


class UsageError(Exception):
    """Like `worldmodel.InputError`, which can't be imported without torch."""
