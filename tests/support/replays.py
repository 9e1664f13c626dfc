"""Counting how often a jitted function itself runs. A counter would be state, so it logs."""

import logging
import logging.handlers
import sys

import anyfloat as af


def run_log():
    """A function to call in each run, and the list that then grows."""
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    logger = logging.Logger("runs")
    logger.addHandler(handler)
    return (lambda: logger.info("run")), handler.buffer


def counted(function, wrap=af.jit):
    """The function under jit, with a list that grows whenever it is not replayed."""
    note, runs = run_log()

    def noting(*arguments, **keywords):
        note()
        return function(*arguments, **keywords)

    return wrap(noting), runs
