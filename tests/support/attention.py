"""Choosing how attention is computed."""

from anyfloat.nn.functional.attention import fused, scores


def cut_scores(monkeypatch, block):
    """With a block smaller than the usual one, every device goes by blocks of so many scores."""
    if block < scores.BLOCK:
        monkeypatch.setattr(scores, "BLOCK", block)
        monkeypatch.setattr(fused, "takes", lambda *arguments: False)
