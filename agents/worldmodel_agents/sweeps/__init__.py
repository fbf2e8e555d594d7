"""Grids of training runs, on local processes or a Ray cluster."""
