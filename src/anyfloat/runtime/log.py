"""The traces of matrix products: three of Python's loggers, at the level DEBUG.

ANYFLOAT_LOG prints those that it names.
"""

import logging
import os
import warnings

calls, choices, performance = _ALL = tuple(
    logging.getLogger(f"anyfloat.{name}") for name in ("api", "choice", "performance")
)


def is_on(logger: logging.Logger | None = None) -> bool:
    """Whether one trace, or any, is wanted."""
    if logger:
        return logger.isEnabledFor(logging.DEBUG)
    return (
        calls.isEnabledFor(logging.DEBUG)
        or choices.isEnabledFor(logging.DEBUG)
        or performance.isEnabledFor(logging.DEBUG)
    )


def _print(wanted: str) -> None:
    known = {logger.name.removeprefix("anyfloat."): logger for logger in _ALL} | dict.fromkeys(
        ("all", "1"), logging.getLogger("anyfloat")
    )
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logging.getLogger("anyfloat").addHandler(handler)
    for name in wanted.lower().replace(",", " ").split():
        if name in known:
            known[name].setLevel(logging.DEBUG)
        else:
            warnings.warn(
                f"ANYFLOAT_LOG has {name!r}; it takes api, choice, performance or all, with commas",
                stacklevel=1,
            )


if os.environ.get("ANYFLOAT_LOG", "") not in ("", "0"):
    _print(os.environ["ANYFLOAT_LOG"])
