"""The check for destroyed tensors lets trained weights through, with their outliers and dead channels."""

import pytest

from anyfloat.cli import main

pytest.importorskip("huggingface_hub")


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "timm/resnet18.a1_in1k"])
@pytest.mark.parametrize("format", ["e4m3", "mxfp4", "q4_0", "float16", "e2m1"])
def test_only_a_format_without_the_range_is_refused(tmp_path, capsys, name, format):
    status = main(["convert", name, str(tmp_path / "out"), "--dtype", format])
    assert (status != 0) == ("would destroy" in capsys.readouterr().err) == (format == "e2m1")
