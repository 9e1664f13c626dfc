"""The options of `generate` and `convert`."""

import argparse
from collections.abc import Callable


def add_to(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    """Each parser has a default `run`, which takes the options."""
