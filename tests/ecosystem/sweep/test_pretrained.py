"""`anyfloat sweep` of small random models of transformers, against PyTorch with the same rounded weights."""

import copy
import json
import wave
from pathlib import Path

import numpy as np
import pytest

from anyfloat.cli import main
from anyfloat.cli.sweep.targets import target_of
from anyfloat.sweep import room

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
Image = pytest.importorskip("PIL.Image")

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TOKENS = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = ENCODER | TOKENS
DECODER = TEXT | {"num_key_value_heads": 1}
VISION = ENCODER | {"image_size": 16, "patch_size": 8}
SENTENCES = ["a b c d e f.", "g h.", "i j k l m n o p q.", "r s t.", "u v w x a."]
E5M2 = "--formats", "e5m2"


class Command:
    def __init__(self, capture):
        self._capture = capture

    def _run(self, arguments):
        self._capture.readouterr()
        return main(["sweep", *map(str, arguments)]), self._capture.readouterr()

    def report(self, *arguments):
        status, printed = self._run([*arguments, "--json"])
        assert (status, printed.err) == (0, "")
        return json.loads(printed.out, parse_constant=pytest.fail)

    def row(self, *arguments):
        (row,) = self.report("model", *E5M2, *arguments)["rows"]
        return row

    def remark(self, *arguments):
        status, printed = self._run(arguments)
        assert status == 0 and "weight matrices" in printed.out
        return printed.err

    def complaint(self, *arguments):
        status, printed = self._run(arguments)
        assert status != 0 and printed.out == ""
        (line,) = printed.err.splitlines()
        return line


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(" ".join(SENTENCES))
    with torch.no_grad():
        yield Command(capfd)


def saved(kind, settings, dtype=torch.float32):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings)).eval()
    for x in model.parameters():
        if x.ndim >= 2:
            x.normal_(0, x[0].numel() ** -0.5)
    model.to(dtype).save_pretrained("model")
    return model.float()


def saved_tokenizer():
    words = ["<pad>", "<s>", "</s>", "<unk>", "<mask>", *"abcdefghijklmnopqrstuvwx.?"]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)
    tokenizer.save_pretrained("model")
    return tokenizer


def configure(**changes):
    path = Path("model/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rounded(model, kept=()):
    result = copy.deepcopy(model)
    for name, x in result.named_parameters():
        if x.ndim >= 2 and not name.startswith(kept):
            x.copy_(x.to(torch.float8_e5m2).float())
    return result


def assert_divergence(row, model, rows_of, kept=()):
    """`rows_of` gives a model's logits for all that counts."""
    wanted, got = (rows_of(each).double().log_softmax(-1) for each in (model, rounded(model, kept)))
    divergences = (wanted.exp() * (wanted - got)).sum(-1)
    assert row["error"] == pytest.approx(divergences.mean().item(), rel=1e-3)
    assert row["top1"] == pytest.approx((wanted.argmax(-1) == got.argmax(-1)).double().mean().item())


def assert_cosine(row, model, rows_of):
    cosines = torch.cosine_similarity(rows_of(model).double(), rows_of(rounded(model)).double())
    assert row["error"] == pytest.approx(1 - cosines.mean().item(), rel=1e-3)


def each_sentence(tokenizer, rows_of):
    """Run the sentences one at a time, so that the oracle has no padding."""
    encoded = [tokenizer(each, return_tensors="pt")["input_ids"] for each in SENTENCES]
    return lambda model: torch.cat([rows_of(model, ids) for ids in encoded])


def write_wav(name, samples, rate, width=2):
    codes = np.round(samples * (2 ** (8 * width - 1) - 1)).astype("<i4") + 128 * (width == 1)
    with wave.open(name, "wb") as file:
        file.setparams((samples.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(codes.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (None, lambda states: states.mean(1)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[:, 0]),
        (
            {"pooling_mode": ["lasttoken", "max"]},
            lambda states: torch.cat([states[:, -1], states.amax(1)], dim=1),
        ),
    ],
)
def test_embeddings_are_pooled_as_the_model_says(command, pooling, pool):
    model = saved("BertModel", TEXT)
    if pooling:
        Path("model/1_Pooling").mkdir()
        Path("model/1_Pooling/config.json").write_text(json.dumps(pooling))
    rows_of = each_sentence(saved_tokenizer(), lambda model, ids: pool(model(ids).last_hidden_state))
    assert_cosine(command.row("--text", "text.txt"), model, rows_of)


def test_padding_is_left_out_and_the_head_can_be_kept(command):
    model = saved("BertForTokenClassification", TEXT | {"num_labels": 5})
    rows_of = each_sentence(saved_tokenizer(), lambda model, ids: model(ids).logits[0])
    row = command.row("--text", "text.txt", "--keep-head")
    assert_divergence(row, model, rows_of, kept=("classifier", "bert.embeddings.word_embeddings"))


def test_an_answer_cannot_lie_in_the_padding(command):
    model = saved("BertForQuestionAnswering", TEXT)
    ids = torch.randint(32, (3, 12))
    np.savez("x.npz", input_ids=ids, attention_mask=(torch.arange(12) < 9).expand(3, 12).long())
    assert_divergence(command.row("--inputs", "x.npz"), model, lambda model: torch.cat(model(ids[:, :9])[:2]))


def test_a_masked_model_predicts_masked_tokens(command):
    model = saved("BertForMaskedLM", TEXT)
    encoded = saved_tokenizer()(SENTENCES, padding=True, return_tensors="pt")
    places = encoded["attention_mask"].nonzero()[::7].unbind(1)
    encoded["input_ids"][places] = 4
    assert_divergence(command.row("--text", "text.txt"), model, lambda model: model(**encoded).logits[places])


def test_one_logit_is_no_softmax(command):
    model = saved("BertForSequenceClassification", TEXT | {"num_labels": 1})
    ids = torch.randint(32, (5, 100))  # the last batch is filled up
    np.save("ids.npy", ids.int())
    wanted = model(ids).logits
    error = (rounded(model)(ids).logits - wanted).norm() / wanted.norm()
    assert command.row("--inputs", "ids.npy")["error"] == pytest.approx(error.item(), rel=1e-3)
    assert "use --max-error" in command.complaint("model", "--inputs", "ids.npy", "--max-kl", 0.1)


def test_a_mixture_of_experts_in_bfloat16(command):
    model = saved("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, torch.bfloat16)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)  # `to` has rounded its frequencies
    ids = saved_tokenizer()(" ".join(SENTENCES), return_tensors="pt")["input_ids"]
    stored, narrow = command.report("model", "--text", "text.txt", "--formats", "bf16,e5m2")["rows"]
    assert stored["error"] == 0
    assert_divergence(narrow, model, lambda model: model(ids).logits[0])


def test_the_decoder_gets_the_greedy_output(command):
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    model = saved("T5ForConditionalGeneration", TOKENS | sizes | {"decoder_start_token_id": 0})

    def logits(variant, ids):
        return variant(ids, decoder_input_ids=model.generate(ids, max_new_tokens=32)[:, :-1]).logits[0]

    rows_of = each_sentence(saved_tokenizer(), logits)
    assert_divergence(command.row("--text", "text.txt"), model, rows_of)


def test_images_go_through_the_models_processor(command):
    model = saved("ViTForImageClassification", VISION | {"num_labels": 7})
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained("model")
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(256, size=(20, 20 + n, 3), dtype=np.uint8)) for n in range(3)]
    Path("photos/more").mkdir(parents=True)
    for name, image in zip(("0.png", "1.PNG", "more/2.bmp"), images, strict=True):
        image.save(f"photos/{name}")
    Path("photos/._0.png").write_text("no image")
    pixels = processor(images, return_tensors="pt")
    assert_divergence(command.row("--images", "photos"), model, lambda model: model(**pixels).logits)
    report = command.report("model", *E5M2)
    assert "SYNTHETIC" in report["title"] and any("--images" in each for each in report["notes"])
    assert "cannot read text.txt" in command.complaint("model", "--images", "text.txt")
    assert "--text cannot be used" in command.complaint("model", "--text", "text.txt")


def test_segmentation_has_its_classes_on_axis_1(command):
    sizes = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "patch_sizes": [3], "strides": [2]}
    sizes |= {"num_attention_heads": [1], "mlp_ratios": [1], "num_encoder_blocks": 1}
    model = saved("SegformerForSemanticSegmentation", sizes | {"decoder_hidden_size": 8, "num_labels": 3})
    pixels = torch.randn(3, 3, 8, 8)
    np.save("x.npy", pixels.double())
    row = command.row("--inputs", "x.npy")
    assert_divergence(row, model, lambda model: model(pixels).logits.permute(0, 2, 3, 1))


def test_clip_gets_images_and_text(command):
    saved("CLIPModel", {"text_config": TEXT, "vision_config": VISION, "projection_dim": 16})
    report = command.report("model", "--formats", "f32,e5m2")
    assert report["metric"] == "KL" and "SYNTHETIC images and 256 SYNTHETIC tokens" in report["title"]
    assert report["rows"][0]["error"] == 0 < report["rows"][1]["error"]


def test_speech_from_a_wav_file(command):
    sizes = {"conv_dim": [8, 8], "conv_stride": [8, 8], "conv_kernel": [8, 8], "num_conv_pos_embeddings": 4}
    model = saved("Wav2Vec2ForCTC", TEXT | sizes | {"num_conv_pos_embedding_groups": 2})
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained("model")
    samples = np.random.default_rng(0).integers(-9000, 9000, (2000, 1)) / 32767
    write_wav("speech.wav", samples, 16000)
    features = extractor(samples[:, 0], sampling_rate=16000, return_tensors="pt")
    assert_divergence(command.row("--inputs", "speech.wav"), model, lambda model: model(**features).logits)
    Path("broken.wav").write_text("no sound at all")
    assert "16-bit PCM" in command.complaint("model", "--inputs", "broken.wav")


@pytest.mark.parametrize(("rate", "width"), [(44100, 2), (8000, 1), (48000, 3)])
def test_sound_is_mixed_down_and_resampled(command, rate, width):
    from anyfloat.sweep.pretrained.audio import read_wav

    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    write_wav("tone.wav", tone(rate)[:, None] * [0.8, 0.2], rate, width)
    np.testing.assert_allclose(read_wav(Path("tone.wav"), 16000, 10), tone(16000) / 2, atol=0.01)


def test_photos_are_read_as_a_viewer_shows_them(command):
    from anyfloat.sweep.pretrained.images import read_image

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save("turned.jpg", exif=exif)
    assert read_image(Path("turned.jpg")).size == (4, 8)
    cases = [
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "tiff", (255, 0, 0)),
        ("L", 77, "png", (77, 77, 77)),
        ("I;16", 0x8000, "png", (128, 128, 128)),
    ]
    for mode, colour, suffix, shown in cases:
        Image.new(mode, (4, 4), colour).save(f"photo.{suffix}")
        assert read_image(Path(f"photo.{suffix}")).getpixel((0, 0)) == shown


@pytest.mark.parametrize("kind", ["BertModel", "BertForTokenClassification"])
def test_layers_and_a_search_use_the_models_own_names(command, kind):
    model = saved(kind, TEXT)
    np.save("ids.npy", torch.randint(32, (256, 16)))
    limit = command.row("--inputs", "ids.npy")["error"] / 3
    options = "--formats", "q8_0,e5m2", "--layers", "--max-error", limit
    report = command.report("model", "--inputs", "ids.npy", *options)
    names = {name.removesuffix(".weight") for name, x in model.named_parameters() if x.ndim == 2}
    assert {each["name"] for each in report["layers"]} == set(report["mix"]["formats"]) == names
    wide, narrow, mix = report["rows"]
    assert report["mix"]["verified"] and mix["error"] <= limit < narrow["error"]
    assert mix["bytes"] <= wide["bytes"] and any("dealt into parts" in each for each in report["notes"])


def test_inputs_that_do_not_fit_give_one_line(command):
    saved("BertModel", TEXT | {"max_position_embeddings": 16})
    assert "has none" in command.complaint("model", "--text", "text.txt")
    saved_tokenizer()
    ids = np.ones((2, 4), np.int64)
    files = [
        ({"ids": ids}, "'ids', which BertModel does not take"),
        ({"input_ids": ids * 32}, "tokens 0 to 31"),
        ({"input_ids": ids / 2}, "give integers"),
        ({"input_ids": ids[0]}, "add a leading batch axis"),
        ({"input_ids": ids, "attention_mask": ids[:1]}, "share a leading batch axis"),
        ({"input_ids": ids, "attention_mask": ids * 0}, "all is masked"),
        ({"input_ids": np.ones((2, 40), np.int64)}, "cannot run on 2 examples in x.npz (input_ids[2, 40])"),
    ]
    for tensors, message in files:
        np.savez("x.npz", **tensors)
        assert message in command.complaint("model", "--inputs", "x.npz")
    Path("empty.txt").write_text(" \n")
    options = [
        ("--text empty.txt", "empty.txt is empty"),
        ("--text missing.txt", "missing.txt"),
        ("--images photo.png", "--images cannot be used, since BertModel reads text"),
        ("--inputs speech.wav", "BertModel reads text"),
        ("--inputs x.npz --text text.txt", "x.npz holds all the inputs"),
        ("--tokens 0", "at least 8"),
    ]
    for arguments, message in options:
        assert message in command.complaint("model", *arguments.split())


def test_models_that_cannot_be_run_give_one_line(command, monkeypatch):
    saved("BertModel", TEXT)
    with monkeypatch.context() as patch:
        forward = transformers.models.bert.modeling_bert.BertPooler.forward
        branching = lambda self, x: forward(self, x if x.sum() > 0 else -x)  # noqa: E731
        patch.setattr(transformers.models.bert.modeling_bert.BertPooler, "forward", branching)
        assert "cannot be exported" in command.complaint("model")
    configure(intermediate_size=8)
    assert "check config.json" in command.complaint("model")
    configure(intermediate_size=32, num_hidden_layers=9)
    assert "lacks 128 of BertModel's parameters" in command.complaint("model")
    Path("model/model.safetensors").write_text("broken")
    assert "cannot load model" in command.complaint("model")
    monkeypatch.setattr(room, "available_bytes", lambda device: 1000)
    assert "of memory" in command.complaint("model")


def test_remote_code_is_never_run(command):
    saved("BertModel", TEXT)
    Path("model/own.py").write_text("open('ran', 'w').close()")
    configure(architectures=["OwnModel"], auto_map={"AutoModel": "own.OwnModel", "AutoConfig": "own.Config"})
    assert "needs remote code" in command.complaint("model")
    configure(model_type="own")
    assert "needs remote code" in command.remark("model", *E5M2)
    configure(auto_map=None)
    assert "transformers does not know it" in command.remark("model", *E5M2)
    assert not Path("ran").exists()


def test_what_the_native_sweep_does_not_take(command):
    saved("LlamaForCausalLM", DECODER)
    Path("model/model.safetensors").rename("model/other.safetensors")
    assert "has no model.safetensors" in command.remark("model", *E5M2)
    Path("model/other.safetensors").rename("model/model.safetensors")
    assert target_of("model").kind == "pretrained"
    saved_tokenizer()
    assert target_of("model").kind == "model"
    configure(architectures=["LlamaForSequenceClassification"])
    assert target_of("model").kind == "pretrained"
    configure(architectures=["LlamaForCausalLM"], rope_parameters={"rope_type": "yarn", "factor": 2.0})
    assert target_of("model").kind == "pretrained"


def test_a_text_model_is_calibrated_on_other_text(command):
    saved("BertForSequenceClassification", TEXT | {"num_labels": 5})
    saved_tokenizer()
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwx"), (100, 7))
    Path("other.txt").write_text(" ".join(" ".join(each) + "." for each in letters))
    options = ("--text", "text.txt", "--calibration-text", "other.txt")
    report = command.report("model", *E5M2, *options)
    assert "calibrated" in report["title"]
    assert report["rows"][0]["error"] < 0.5 * command.row("--text", "text.txt")["error"]
    options = ("--text", "text.txt", "--calibration-text", "./text.txt")
    assert "is the text that is measured" in command.complaint("model", *options)


def test_other_inputs_are_halved_for_calibration(command):
    saved("ViTForImageClassification", VISION)
    np.save("pixels.npy", np.random.default_rng(0).normal(size=(64, 3, 16, 16)).astype(np.float32))
    assert "every other batch" in str(command.report("model", *E5M2, "--inputs", "pixels.npy", "--calibrate"))
    options = ("--inputs", "pixels.npy", "--calibration-text", "text.txt")
    assert "half of its inputs" in command.complaint("model", *options)
