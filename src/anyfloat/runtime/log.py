"""The traces of matrix products: three of Python's loggers, at the level DEBUG.

ANYFLOAT_LOG prints those that it names.
"""

import logging
import os
import warnings

calls = logging.getLogger("anyfloat.api")
choices = logging.getLogger("anyfloat.choice")
performance = logging.getLogger("anyfloat.performance")


def is_on(logger: logging.Logger | None = None) -> bool:
    """Whether one trace, or any, is wanted."""
    if logger:
        return logger.isEnabledFor(logging.DEBUG)
    return (
        calls.isEnabledFor(logging.DEBUG)
        or choices.isEnabledFor(logging.DEBUG)
        or performance.isEnabledFor(logging.DEBUG)
    )


def _turn_on(wanted: str) -> None:
    """Print the traces that a value of ANYFLOAT_LOG names."""
    parent = logging.getLogger("anyfloat")
    known = {"api": calls, "choice": choices, "performance": performance, "all": parent, "1": parent}
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    parent.addHandler(handler)
    for name in wanted.lower().replace(",", " ").split():
        if name in known:
            known[name].setLevel(logging.DEBUG)
        else:
            warnings.warn(
                f"ANYFLOAT_LOG has {name!r}; it takes api, choice, performance or all, with commas",
                stacklevel=1,
            )


if os.environ.get("ANYFLOAT_LOG", "") not in ("", "0"):
    _turn_on(os.environ["ANYFLOAT_LOG"])
