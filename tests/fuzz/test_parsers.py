"""A sample of the parsers' fuzzers."""

import pytest

from tests.fuzz.parsers import PARSERS, failure


@pytest.mark.parametrize("name", PARSERS)
def test_mutated_input_is_taken_or_cleanly_refused(name, tmp_path):
    for seed in range(300):
        assert not (text := failure(name, seed, tmp_path)), text
