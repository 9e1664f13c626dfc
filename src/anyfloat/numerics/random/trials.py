"""What samplers that need several random numbers share: further keys, and the loop of a rejection method.

Threefry's outputs under neighbouring keys are independent, so a further key is the draw's plus a number. A
trial takes up to 8 keys in a row, and the parts of a composite sample lie 2^32 apart.
"""

from collections.abc import Callable

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.random.sampling import nearer_end

#: Every method accepts over a fifth of its trials, so that a sample runs out less than once in 2^82.
_TRIALS = 256
_KEYS_PER_TRIAL = 8


def part(key: Value, number: int) -> Value:
    return key + (number << 32)


def open_uniform(type: Type, key: Value, position: Value) -> Value:
    """A uniform number that is never 0, and comes near 0 in steps of 2^-63."""
    is_upper, tail = nearer_end(type, key, position)
    return ir.select(is_upper, 1 - tail, tail)


def first_accepted(
    type: Type, key: Value, is_wanted: Value, trial: Callable[[Value], tuple[Value, Value]]
) -> Value:
    """In each wanted lane, the first candidate that `trial(key)` does not reject; elsewhere 0.

    A trial gives a candidate and whether it is rejected. A lane's result does not depend on its neighbours.
    """
    result = ir.Variable(ir.constant(0, type).spread(is_wanted.lanes))
    is_open = ir.Variable(is_wanted)
    trial_key = ir.Variable(key)
    with ir.loop(0, _TRIALS):
        ir.exit_if(~ir.any_lane(is_open.value))
        candidate, is_rejected = trial(trial_key.value)
        result.value = ir.select(is_open.value & ~is_rejected, candidate, result.value)
        is_open.value = is_open.value & is_rejected
        trial_key.value = trial_key.value + _KEYS_PER_TRIAL
    return result.value


def every_lane(position: Value) -> Value:
    return ir.constant(True, ir.boolean).spread(position.lanes)


def log_remainder(t: Value, whole: Value, order: int) -> Value:
    """The logarithm of `whole`, which is 1 + t, less its series up to t^order. Nothing cancels near 0."""
    near = ir.clamp(t, -0.125, 0.125)
    series = near.like(0)
    for power in range(order + (8 if t.type.bits == 32 else 18), order, -1):
        series = series * near + (-1) ** (power + 1) / power
    far = elementary.log(whole)
    term = t
    for power in range(1, order + 1):
        far = far - term * (1 / power)
        term = term * -t
        series = series * near
    return ir.select(abs(t) < 0.125, series * near, far)
