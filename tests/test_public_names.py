"""The public names and signatures are pinned in docs/api.md."""

from tools.api_reference import PAGE, page


def test_they_are_those_of_the_reference():
    """A released name must keep working. After adding one, run `python -m tools.api_reference`."""
    assert page().splitlines() == PAGE.read_text().splitlines()
