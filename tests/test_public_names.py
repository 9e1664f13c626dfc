"""The public names and signatures are pinned in docs/api.md."""

import anyfloat as af
from tools.api_reference import PAGE, page


def test_they_are_those_of_the_reference():
    """A released name must keep working. After adding one, run `python -m tools.api_reference`."""
    assert page().splitlines() == PAGE.read_text().splitlines()


def test_completion_offers_them_and_no_others():
    assert {"nn", "models", "sum"} <= set(dir(af))
    assert not {"environ", "import_module", "core", "ops"} & set(dir(af))
