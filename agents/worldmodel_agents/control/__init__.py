"""Choosing actions by optimisation in the model."""
