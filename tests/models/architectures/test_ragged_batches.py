"""Rows of different lengths in one batch, against plain NumPy on each row alone."""

import logging

import numpy as np
import pytest
from safetensors.numpy import load_file

import anyfloat as af
from anyfloat import errors
from anyfloat.models.architectures import decoding, language
from anyfloat.models.architectures.static_scales import CacheScales
from anyfloat.nn.functional.attention import fused
from tests.models.architectures.test_language_models import FAMILIES, greedy
from tests.support.models import VOCABULARY, llama_logits, write_llama
from tests.support.threads import assert_same_at_any_thread_count


def prompts(*lengths):
    generator = np.random.default_rng(sum(lengths))
    return [generator.integers(0, 256, each).tolist() for each in lengths]


def padded(rows, side, width=None):
    """The ids, with padding that is no token, and the mask."""
    width = width or max(map(len, rows))
    mask = np.arange(width) < np.array([[len(each)] for each in rows])
    if side == "left":
        mask = mask[:, ::-1]
    elif side == "holes":
        mask = np.random.default_rng(0).permuted(mask, axis=1)
    ids = np.full(mask.shape, -100)
    ids[mask] = np.concatenate(rows)
    return ids, mask.astype(np.int64)


def lists(rows):
    return [each.tolist() for each in rows]


@pytest.fixture
def steps_of(monkeypatch):
    """A function that generates, and gives the logits of all steps as (batch, steps, vocabulary)."""
    seen = []

    class Watched(language.Sampler):
        def __call__(self, logits):
            seen.append(logits.numpy().astype(float))
            return super().__call__(logits)

    def run(model, rows, count, **options):
        seen.clear()
        model.generate(rows, count, end_tokens=(), **options)
        return np.stack(seen, 1)

    monkeypatch.setattr(language, "Sampler", Watched)
    return run


def assert_steps(found, rows, oracle):
    for logits, row in zip(found, rows, strict=True):
        tokens = row + logits.argmax(-1).tolist()[:-1]
        np.testing.assert_allclose(logits, oracle(tokens)[len(row) - 1 :], atol=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_step_has_the_logits_of_the_row_alone(tmp_path, device, family, steps_of):
    write, logits = FAMILIES[family]
    model, tensors = af.models.load(write(tmp_path), device=device), load_file(tmp_path / "model.safetensors")
    # One decoder serves them all: ragged, equal, ragged again, and another size of batch.
    for lengths in ((3, 9, 1), (4, 4, 4), (60, 2, 5), (1, 2)):
        rows = prompts(*lengths)
        assert_steps(steps_of(model, rows, 4), rows, lambda tokens: logits(tensors, tokens))


@pytest.mark.parametrize("is_fused", [True, False])
def test_long_rows_beside_short_ones_while_the_cache_grows(tmp_path, monkeypatch, steps_of, is_fused):
    monkeypatch.setattr(decoding, "_MOST_EXPECTED", 0)
    if not is_fused:  # as on a GPU
        monkeypatch.setattr(fused, "takes", lambda *arguments: False)
    model, tensors = af.models.load(write_llama(tmp_path)), load_file(tmp_path / "model.safetensors")
    for lengths in ((127, 510, 4), (520, 2, 500)):
        rows = prompts(*lengths)
        assert_steps(steps_of(model, rows, 5), rows, lambda tokens: llama_logits(tensors, tokens))


@pytest.mark.parametrize(
    ("cache_dtype", "heads", "kv_heads"),
    [("bf16", 4, 2), ("e4m3", 4, 1), ("e2m1", 4, 4), ("q4_0", 4, 2), ("mxfp4", 4, 2), (None, 16, 1)],
)
def test_any_cache_format_and_any_grouping_of_heads(tmp_path, steps_of, cache_dtype, heads, kv_heads):
    folder = write_llama(tmp_path, num_attention_heads=heads, num_key_value_heads=kv_heads)
    model, rows = af.models.load(folder), prompts(6, 2, 11)
    alone = [steps_of(model, [row], 4, cache_dtype=cache_dtype)[0] for row in rows]
    np.testing.assert_allclose(steps_of(model, rows, 4, cache_dtype=cache_dtype), alone, atol=2e-4)


def test_a_cache_with_static_scales(tmp_path, steps_of):
    model, rows = af.models.load(write_llama(tmp_path)), prompts(6, 2, 11)
    for layer in model.model.layers:
        layer.cache_scales = CacheScales(af.float8_e4m3fn, (0.3, 0.7), (0.1,))
    alone = [steps_of(model, [row], 4, cache_dtype="e4m3")[0] for row in rows]
    np.testing.assert_allclose(steps_of(model, rows, 4, cache_dtype="e4m3"), alone, atol=2e-4)


def test_one_capture_serves_all_lengths_on_the_fused_kernel(tmp_path, caplog):
    model = af.models.load(write_llama(tmp_path))
    with caplog.at_level(logging.DEBUG, "anyfloat.jit"):  # which tells of any further capture, or of none
        for lengths in ((3, 9, 1), (200, 2, 5)):
            model.generate(prompts(*lengths), 20, end_tokens=())
    assert not caplog.messages
    with af.no_grad():
        kernels = af.explain(decoding._idle[model].step, af.asarray([[1], [2], [3]]))
    assert str(kernels).count("attention_decode") == 2  # one for each layer


def test_the_same_bits_at_any_thread_count(tmp_path, steps_of):
    model = af.models.load(write_llama(tmp_path))
    assert_same_at_any_thread_count(lambda: af.asarray(steps_of(model, prompts(300, 2, 140), 3)))


def test_what_generate_and_stream_give_when_rows_end(tmp_path):
    model = af.models.load(write_llama(tmp_path, tie_word_embeddings=False))
    tensors, rows = load_file(tmp_path / "model.safetensors"), prompts(5, 2, 7)
    free = [greedy(llama_logits, tensors, row, 6)[len(row) :] for row in rows]
    ends = [free[0][1], free[2][3]]
    new = [row[: next((n + 1 for n, x in enumerate(row) if x in ends), 6)] for row in free]
    assert list(map(len, new)) == [2, 6, 4]
    filled = [row + row[-1:] * (6 - len(row)) for row in new]
    for given in (rows, tuple(map(np.array, rows)), list(map(af.asarray, rows))):
        assert lists(model.generate(given, 6, end_tokens=ends)) == list(map(list.__add__, rows, new))
    assert lists(model.generate(rows, 0)) == rows
    assert list(model.stream(rows, 6, end_tokens=ends)) == np.transpose(filled).tolist()
    for side in ("left", "right", "holes"):
        ids, mask = padded(rows, side)
        found = model.generate(ids, 6, attention_mask=mask, end_tokens=ends)
        assert found.tolist() == np.hstack([ids, filled]).tolist()
    assert list(model.stream(ids[1], 6, attention_mask=mask[1], end_tokens=ends)) == free[1]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", ["left", "right", "holes"])
def test_logits_under_a_mask(tmp_path, device, family, side):
    write, logits = FAMILIES[family]
    model, tensors = af.models.load(write(tmp_path), device=device), load_file(tmp_path / "model.safetensors")
    rows = prompts(3, 9, 1)
    ids, mask = padded(rows, side)
    expected = np.zeros((*ids.shape, VOCABULARY))
    expected[mask == 1] = np.concatenate([logits(tensors, row) for row in rows])
    for given in (mask, mask == 1, mask.astype(np.float32), mask.tolist()):
        np.testing.assert_allclose(model(ids, attention_mask=given).numpy(), expected, atol=1e-4)
    np.testing.assert_allclose(model(ids[0], mask[0]).numpy(), expected[0], atol=1e-4)
    assert not model(ids, 0 * mask).numpy().any()
    for found, row in zip(model(rows), rows, strict=True):
        np.testing.assert_allclose(found.numpy(), logits(tensors, row), atol=1e-4)


def test_a_jitted_step_has_the_gradients_of_its_rows_for_any_mask(tmp_path):
    model = af.models.load(write_llama(tmp_path)).requires_grad_()

    @af.jit
    def step(ids, mask):
        model.zero_grad()
        (model(ids, mask) ** 2).sum().backward()
        return [each.grad for each in model.parameters()]

    for lengths, side in (((3, 9), "left"), ((9, 4), "right"), ((5, 2), "holes")):
        rows = prompts(*lengths)
        found = [each.numpy().copy() for each in step(*map(af.asarray, padded(rows, side, 9)))]
        model.zero_grad()
        sum((model(row) ** 2).sum() for row in rows).backward()
        for gradient, each in zip(found, model.parameters(), strict=True):
            np.testing.assert_allclose(gradient, each.grad.numpy(), atol=1e-5 * abs(gradient).max())


def test_padding_takes_no_room_in_the_context(tmp_path):
    model = af.models.load(write_llama(tmp_path, max_position_embeddings=16))
    tensors, rows = load_file(tmp_path / "model.safetensors"), prompts(3, 14)
    ids, mask = padded(rows, "left", 30)
    expected = [greedy(llama_logits, tensors, row, 2)[-2:] for row in rows]
    assert model.generate(ids, 2, attention_mask=mask, end_tokens=())[:, 30:].tolist() == expected
    assert model(ids, mask)[:, -1].argmax(-1).tolist() == [each[0] for each in expected]
    for call in (lambda: model.stream(rows, 3), lambda: model.stream(ids, 3, attention_mask=mask)):
        with pytest.raises(errors.ShapeError, match=r"row 1's 14 tokens and 3 new ones pass .* of 16"):
            call()
    with pytest.raises(errors.ShapeError, match="row 0's 17 tokens pass"):
        model(prompts(17, 2))


@pytest.mark.parametrize(
    ("ids", "mask", "kind", "words"),
    [
        ([[1, 2], []], None, errors.ShapeError, "row 1 has none"),
        ([[1, 2], [1.5]], None, errors.OperandError, "integers"),
        ([[1, 2], [[1]]], None, errors.ShapeError, "row 1 has shape"),
        (["one", "three"], None, errors.OperandError, "got text"),
        ([[1, 2], [VOCABULARY]], None, IndexError, "range"),
        ([[1, 2], [-1, 2, 3]], None, IndexError, "range"),
        ([[1, 2], [3]], [[1, 1], [1]], errors.ShapeError, "leave it out"),
        ([[1, 2], [3, 4]], [1, 1], errors.ShapeError, r"ids' shape \(2, 2\)"),
        ([[1, 2]], [[0, -np.inf]], errors.OperandError, "mask == 0"),
    ],
)
def test_bad_input(tmp_path, ids, mask, kind, words):
    model = af.models.load(write_llama(tmp_path))
    before = lists(model.generate([[1, 2], [3]], 3))
    for call in (model, model.generate):
        with pytest.raises(kind, match=words):
            call(ids, attention_mask=mask)
    assert lists(model.generate([[1, 2], [3]], 3)) == before


def test_a_row_of_padding_alone_cannot_be_continued(tmp_path):
    with pytest.raises(errors.ShapeError, match="leaves row 1 none"):
        af.models.load(write_llama(tmp_path)).generate([[1], [2]], attention_mask=[[1], [0]])
