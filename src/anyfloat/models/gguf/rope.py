"""The options of Llama 3's RoPE, found from the factors that a GGUF file has in their place."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyfloat.core.foreign import Array

#: Only the ratios of this length to the two frequency factors matter. It is that of Meta's models.
_ORIGINAL_LENGTH = 8192
#: The converter computes the factors in float32.
_TOLERANCE = 1e-5


def plain_frequencies(base: float, head_dim: int) -> Array:
    return np.asarray(base ** -(np.arange(0, head_dim, 2) / head_dim))


def scaling_for(factors: Array, base: float, context_length: int) -> dict[str, Any] | None:
    """A `rope_scaling` that divides the frequencies by these positive factors, if there is one."""
    factor = float(str(np.float32(factors.max())))
    if np.ptp(factors) == 0:
        return {"rope_type": "linear", "factor": factor}
    length = min(_ORIGINAL_LENGTH, max(context_length // 2, 1))
    turns = plain_frequencies(base, 2 * len(factors)) * length / math.tau
    with np.errstate(all="ignore"):
        ramp = _ramp(turns, (factors.max() / factors - 1) / (factors.max() - 1))
        for low, high in (np.round(ramp, 3), ramp):
            kept = np.clip((turns - low) / (high - low), 0, 1)
            found = factors * (kept + (1 - kept) / factor)
            if 0 < low < high < math.inf and np.allclose(found, 1, rtol=0, atol=_TOLERANCE):
                return {
                    "rope_type": "llama3",
                    "factor": factor,
                    "low_freq_factor": float(low),
                    "high_freq_factor": float(high),
                    "original_max_position_embeddings": length,
                }
    return None


def _ramp(turns: Array, kept: Array) -> Array:
    """The turns at which a line through the shares of the frequencies that are `kept` is 0, and is 1."""
    on_ramp = np.flatnonzero((kept > 0) & (kept < 1))
    below = turns[kept == 0].max()
    above = turns[kept == 1].min(initial=math.inf)
    if not len(on_ramp):
        return np.array([below, above])
    first = on_ramp[0]
    last = on_ramp[-1]
    if first == last:  # the gentlest slope that leaves its neighbours off the ramp
        slope = max(kept[last] / (turns[last] - below), (1 - kept[last]) / (above - turns[last]))
    else:
        slope = (kept[first] - kept[last]) / (turns[first] - turns[last])
    low = turns[last] - kept[last] / slope
    return np.array([low, low + 1 / slope])
