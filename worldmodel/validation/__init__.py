"""How far a model can be trusted, measured against real data."""
