"""Reductions."""

import numpy as np

import anyfloat as af
from anyfloat.frontends.numpy.table import delegate

delegate(np, af, "sum mean max min prod var std any all argmax argmin cumsum cumprod")
