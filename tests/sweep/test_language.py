"""A language model's sweep, against NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af
from anyfloat.sweep import sweep_model
from anyfloat.sweep.language import running, scoring
from anyfloat.sweep.language.checkpoint import Checkpoint
from anyfloat.sweep.language.mixing import Choices, nearest_losses
from anyfloat.sweep.language.report import ModelReport, ModelRow
from anyfloat.sweep.language.request import checked_request
from anyfloat.sweep.language.texts import Text, Window
from anyfloat.sweep.plots.language import figure_of
from anyfloat.sweep.search import Option, Search, within_bytes
from anyfloat.sweep.trials import no_progress
from tests.support.predictions import MATRICES, TEXT, Bytes, expected, random_weights, rounded, write

WEIGHTS, DATA, E4M3 = random_weights(), TEXT.encode(), ml_dtypes.float8_e4m3fn


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes())
    return write(tmp_path, WEIGHTS)


def test_rows_measure_the_model_in_windows(folder, device):
    report = sweep_model(folder, TEXT, formats="f32,int8,e4m3", tokens=97, device=device)
    exact, failed, narrow = report.rows
    windows = DATA[:49], DATA[48:97]
    assert (exact.perplexity, exact.kl, exact.top1) == pytest.approx(
        expected(WEIGHTS, WEIGHTS, windows), 1e-4
    )
    wanted = expected(WEIGHTS, rounded(WEIGHTS, E4M3), windows)
    assert (narrow.perplexity, narrow.error, narrow.top1) == pytest.approx(wanted, 1e-3)
    assert [exact.bytes, narrow.bytes] == [
        sum(x.nbytes for x in each.values()) for each in (WEIGHTS, rounded(WEIGHTS, E4M3))
    ]
    assert 0 < narrow.seconds < 10 and "int8" in failed.failure
    assert (report.tokens, report.text_tokens, report.device) == (97, len(DATA), str(device))


@pytest.mark.only_on("cuda")
def test_every_row_on_a_gpu_has_the_checkpoints_16_bit_activations(folder, gpu):
    write(folder, WEIGHTS, torch_dtype="float16")
    report = sweep_model(folder, TEXT, formats=["f32", str(folder)], tokens=17, device=gpu)
    assert "weights in each format, float16 activations" in report.title
    assert "Activations are float16" in repr(report) and report.to_dict()["activations"] == "float16"
    perplexity = expected(WEIGHTS, WEIGHTS, [DATA[:17]])[0]
    assert report.reference_row is None and report.reference_perplexity == pytest.approx(perplexity, 1e-4)
    size = sum(x.size * (4 if name.removesuffix(".weight") in MATRICES else 2) for name, x in WEIGHTS.items())
    for row in report.rows:
        assert row.bytes == size and 0 < row.kl < 1e-4 and row.perplexity == pytest.approx(perplexity, 1e-2)
    checkpoint = Checkpoint(
        folder, checked_request(TEXT, None, None, None, False, None), gpu, keeps_half=True
    )
    matrices = sum(WEIGHTS[f"{name}.weight"].nbytes for name in MATRICES)
    assert Choices(checkpoint, [af.q8_0], {}, None).fixed_bytes == size - matrices


def test_chunks_and_an_opening_token_in_every_window(folder, monkeypatch):
    monkeypatch.setattr(running, "load_tokenizer", lambda name: Bytes([1]))
    monkeypatch.setattr(scoring, "_CHUNK", 20)
    monkeypatch.setattr(scoring, "_KEPT_BYTES", 12000)
    (row,) = sweep_model(folder, TEXT, formats=[E4M3]).rows
    wanted = expected(WEIGHTS, rounded(WEIGHTS, E4M3), [DATA[:48], DATA[47:95], DATA[94:]], [1])
    assert (row.perplexity, row.kl, row.top1) == pytest.approx(wanted, 1e-3)


def test_overflow_is_told(folder):
    name = "transformer.h.0.mlp.c_fc.weight"
    huge = WEIGHTS[name].copy()
    huge[:3, 0] = 1e6
    write(folder, WEIGHTS | {name: huge})
    report = sweep_model(folder, TEXT, formats="e5m2,e4m3", tokens=49)
    infinite, clamped = report.rows
    assert "overflow" in infinite.failure and math.isnan(infinite.kl)
    assert clamped.overflow == 3 and not clamped.failure and "overflow in 3 of the weights" in str(report)
    write(folder, WEIGHTS | {name: huge * np.nan})
    with pytest.raises(af.Error, match="even in float32"):
        sweep_model(folder, TEXT, formats="e4m3", tokens=49)


def test_layers_are_ranked_by_the_divergence_of_each_alone(folder):
    report = sweep_model(folder, TEXT, formats="e4m3", tokens=97, layers=True)
    windows = DATA[:49], DATA[48:97]
    wanted = {name: expected(WEIGHTS, rounded(WEIGHTS, E4M3, [name]), windows)[1] for name in MATRICES}
    assert [each.name for each in report.layers] == sorted(wanted, key=wanted.get, reverse=True)
    assert {each.name: each.kl for each in report.layers} == pytest.approx(wanted, 1e-3)
    assert len(figure_of(report).axes[1].patches) == len(MATRICES)


def test_estimates_are_near_the_divergences(folder):
    checkpoint = Checkpoint(folder, checked_request(None, None, None, None, False, None), None)
    choices = Choices(checkpoint, [af.dtype(E4M3)], {}, None)
    windows = [DATA[:49], DATA[48:97]]
    losses = nearest_losses(
        checkpoint.variant(), [Window((), each) for each in windows], choices, no_progress
    )
    for name in MATRICES:
        kl = expected(WEIGHTS, rounded(WEIGHTS, E4M3, [name]), windows)[1]
        assert 0.5 < losses[name][af.dtype(E4M3)] / kl < 2


@pytest.mark.parametrize("bias", [0.1, 1, 10])
def test_the_search_comes_near_the_best_mix_however_the_estimates_are_scaled(bias):
    generator = np.random.default_rng(1)
    options = {
        str(n): [Option(bits, bits * size, weight * 4.0**-bits * (bits < 16)) for bits in (16, 6, 4)]
        for n, (size, weight) in enumerate(
            zip(generator.integers(5, 9, 8), generator.uniform(1, 9, 8), strict=True)
        )
    }
    mixes = {
        tuple(each.format for each in mix): (
            sum(each.bytes for each in mix),
            bias * sum(each.estimate for each in mix),
        )
        for mix in itertools.product(*options.values())
    }
    limit = 0.05 * bias
    search = Search(options, lambda formats: mixes[tuple(formats.values())][1], 0, 1, no_progress)
    found = search.smallest_within(limit)
    assert found.error <= limit
    assert found.bytes <= 1.04 * min(size for size, kl in mixes.values() if kl <= limit)
    for room in (250, 300, 400):
        found = search.best_within(room)
        assert found.bytes <= room
        assert found.error <= 1.15 * min(kl for size, kl in mixes.values() if size <= room)


def test_a_large_saving_is_passed_over_if_little_of_it_is_needed():
    options = {"embedding": [Option(8, 1000, 0.0), Option(4, 500, 5.0)]}
    options |= {str(n): [Option(8, 20, 0.0), Option(4, 10, 0.2)] for n in range(10)}
    chosen = within_bytes(options, 1170)
    assert sorted(each.bytes for each in chosen.values()) == [10] * 3 + [20] * 7 + [1000]


def test_a_mix_is_verified_on_text_that_the_search_did_not_use(folder):
    parts = [DATA[:40]], [DATA[40:80]], [DATA[80:120]]
    limit = expected(WEIGHTS, rounded(WEIGHTS, E4M3), parts[0])[1] / 2
    report = sweep_model(folder, TEXT, formats="e4m3", tokens=120, max_kl=limit, calibrate=False)
    narrow = [name for name, format in report.mix.model.formats.items() if format is af.float8_e4m3fn]
    mixed, last = rounded(WEIGHTS, E4M3, narrow), report.mix.checks[-1]
    assert 0 < len(narrow) < len(MATRICES) and last.bytes == sum(x.nbytes for x in mixed.values())
    assert last.search_error == pytest.approx(expected(WEIGHTS, mixed, parts[0])[1], 1e-3)
    assert last.error == pytest.approx(expected(WEIGHTS, mixed, parts[len(report.mix.checks)])[1], 1e-3)
    assert last.error <= limit and report.mix.verified and "Verified" in str(report)


def test_a_mix_that_fails_is_tightened_and_verified_on_further_text(folder):
    """The first part repeats one token, and so shows little of what the rest will lose."""
    weights = WEIGHTS | {"transformer.wpe.weight": WEIGHTS["transformer.wpe.weight"] * 0}
    weights = rounded(weights, E4M3, MATRICES[:1])
    weights = {name: x.astype(np.float32) for name, x in weights.items()}
    write(folder, weights)
    narrow, rest = rounded(weights, E4M3), DATA[:40]
    easy = min(
        (bytes([token] * 40) for token in range(97, 123)),
        key=lambda each: expected(weights, narrow, [each])[1],
    )
    limit = expected(weights, narrow, [easy])[1] / 0.85
    assert expected(weights, narrow, [rest])[1] > limit
    mix = sweep_model(
        folder, (easy + rest + easy).decode(), formats="e4m3", max_kl=limit, calibrate=False
    ).mix
    first, second = mix.checks
    assert first.search_error <= limit < first.error and second.bytes > first.bytes
    assert second.error == second.search_error and mix.verified


@pytest.mark.parametrize("count", [24, 100, 139])
def test_the_parts_of_a_text_share_no_token(count):
    parts = Text(bytes(range(1, 128)).decode(), "text", Bytes(), 16).parts(count, 256)
    tokens = [token for part in parts for each in part for token in each.tokens]
    assert len(set(tokens)) == len(tokens) > 0.9 * min(count, 127) and max(tokens) <= count
    assert all(len(each.tokens) <= 17 for part in parts for each in part)


def test_the_default_table_fits_and_its_labels_cover_no_other():
    request = checked_request(None, None, None, None, False, None)
    assert len(request.text.split()) > 2500
    rows = [
        ModelRow(
            each.label,
            each.format,
            each.compute,
            30.0,
            4.0**-each.format.bits,
            0.9,
            each.format.bits * 10**7,
            each.format.bits / 1e3,
        )
        for each in request.entries
    ]
    rows.append(ModelRow("x" * 100, af.float16, None, 1e30, 1e9, 0, 10**8, 0.01))
    report = ModelReport("model", "cpu", "the text", 1024, 3000, 512, 30.0, rows)
    assert max(map(len, str(report).splitlines())) <= 80
    for axes in figure_of(report).axes:
        boxes = [text.get_window_extent() for text in axes.texts]
        assert len(boxes) == len(rows) - 1
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("options", [{"tokens": 64}, {"tokens": 24, "layers": True}])
def test_only_the_beginning_of_a_long_text_is_tokenized(folder, monkeypatch, options):
    lengths = []

    class Counting(Bytes):
        def encode(self, text, special=True):
            lengths.append(len(text))
            return super().encode(text, special)

    monkeypatch.setattr(running, "load_tokenizer", lambda name: Counting())
    long, short = (sweep_model(folder, TEXT * n, formats=[E4M3], **options) for n in (10_000, 1))
    assert sum(lengths) < 30_000 and long.rows[0].kl == short.rows[0].kl
    assert long.text_tokens is None and long.title.endswith(f": {options['tokens']} tokens of the text")
