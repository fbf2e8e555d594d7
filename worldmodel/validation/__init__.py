"""How far a model can be trusted, measured against real data."""

from worldmodel.validation.report import StabilityReport

__all__ = ["StabilityReport"]
