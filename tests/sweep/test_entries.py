"""The rows that a model's sweep can be asked for."""

import pytest

import anyfloat as af
from anyfloat.sweep.entries import RECIPES, Entry, read_entries, read_entry

RCEIL = "block[e2m1:64:e8m0:scale_rule=rceil]"


def test_a_mix_may_have_separators_within_its_brackets():
    first, mix = read_entries(f"{RCEIL}, {RCEIL} + layers.[0,1].*={RCEIL}+wte=q8_0 @ q8_0,")
    assert first == Entry(af.dtype(RCEIL)) and mix.compute is af.q8_0 and mix.single_format is None
    assert mix.formats == {"*": first.format, "layers.[0,1].*": first.format, "wte": af.q8_0}
    assert read_entry(mix.label) == mix


def test_a_mapping_is_one_row():
    mix = {"mlp": "q8_0", "*": af.q4_0}
    assert read_entries(mix) == read_entries([mix, "mlp=q8_0+*=q4_0"]) == [read_entry("q4_0+mlp=q8_0")]
    assert read_entry("mlp=q8_0").formats == {"mlp": af.q8_0}


def test_a_common_compute_is_for_rows_that_do_not_name_their_activations():
    entries = read_entries("q4_0,q4_0@e4m3,w4a16,W4A4,stored", af.q8_0)
    assert [each.compute for each in entries] == [af.q8_0, af.float8_e4m3fn, None, af.nvfp4, None]
    assert [each.label for each in entries[3:]] == ["w4a4 (nvfp4@nvfp4)", "stored"]


@pytest.mark.parametrize(("weights", "activations"), [(8, 16), (8, 8), (4, 16), (4, 8), (4, 4)])
def test_a_recipe_has_the_widths_in_its_name(weights, activations):
    entry = read_entry(f"w{weights}a{activations}")
    assert (entry.format.bits, entry.compute.bits if entry.compute else 16) == (weights, activations)


@pytest.mark.parametrize("name", RECIPES)
def test_no_recipe_hides_a_format(name):
    with pytest.raises(af.Error):
        af.dtype(name)
    assert read_entry(name).label.startswith(f"{name} (")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("gptq", "w4a16"),
        ("AWQ", "w4a16"),
        ("Q4_K_M", "q4_k"),
        ("fp4", "nvfp4, mxfp4"),
        ("q4_0@fp8", "fp8_channel"),
        ("w3a16", "w8a8"),
        ("w8a8@q8_0", "takes no @"),
        ("q4_0+q8_0", "cannot read"),
        ("q4_0@", "cannot read"),
        ("q4_0@q8_0@q8_0", "cannot read"),
        ("q4_0+*=q8_0", "twice"),
        ("fp7", "unknown format"),
        (" , ", "empty"),
        ([{}], "patterns"),
        ({1: "q4_0"}, "patterns"),
    ],
)
def test_errors_show_the_way_out(given, message):
    with pytest.raises(af.Error, match=message):
        read_entries(given)
