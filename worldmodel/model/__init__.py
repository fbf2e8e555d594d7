"""The fitted model: its network, its scales and its files."""
