"""Whether something outside anyfloat can write to a storage."""

from sys import getrefcount

import numpy as np

#: The references that are ours: an attribute's, and that of `getrefcount`'s argument.
_OWN_REFERENCES = 2


class Exposure:
    """Whoever can reach the memory holds `key`, so its count of references says whether anyone can.

    For memory that NumPy owns, the key is the array. One that was made only to be wrapped is nobody else's.
    """

    __slots__ = ("key",)

    def __init__(self, key: object) -> None:
        self.key = key

    def is_open(self) -> bool:
        if getrefcount(self.key) > _OWN_REFERENCES:
            return True
        array = self.key
        if not isinstance(array, np.ndarray):
            return False
        while isinstance(array.base, np.ndarray):
            if getrefcount(array.base) > _OWN_REFERENCES:
                return True
            array = array.base
        return not array.flags.owndata and not isinstance(array.base, bytes)


_HELD_FOR_EVER = object()
#: The exposure of memory whose owner does not tell who else uses it.
ALWAYS = Exposure(_HELD_FOR_EVER)
