"""Which format can a computation afford? Run it in each, and compare with float64."""

from anyfloat.sweep.dispatch import sweep
from anyfloat.sweep.language import sweep_model
from anyfloat.sweep.report import Report, Row

__all__ = ["Report", "Row", "sweep", "sweep_model"]
