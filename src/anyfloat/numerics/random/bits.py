"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).

It needs only 32-bit additions, rotations and exclusive ors, so every device gives the same bits.
"""

from anyfloat import ir
from anyfloat.ir import Value

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def halves(word: Value) -> tuple[Value, Value]:
    """The low and high 32 bits of a 64-bit integer."""
    return word.convert(ir.u32), (word >> 32).convert(ir.u32)


def whole(low: Value, high: Value) -> Value:
    return low.convert(ir.u64) | (high.convert(ir.u64) << 32)


def threefry(key: Value, counter: Value) -> tuple[Value, Value]:
    """Two random 32-bit words for a 64-bit key and counter."""
    keys = [*halves(key)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    first, second = (part + keys[number] for number, part in enumerate(halves(counter)))
    for injection in range(1, 6):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            first = first + second
            second = ((second << rotation) | (second >> (32 - rotation))) ^ first
        first = first + keys[injection % 3]
        second = second + (keys[(injection + 1) % 3] + injection)
    return first, second
