"""The error that marks a user's mistake."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""
