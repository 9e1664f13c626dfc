"""Our own parsers on mutated input, which they must take or refuse with one of our errors, and quickly.

`python -m tests.fuzz.parsers NAME SECONDS` runs one for so long.
"""

import itertools
import json
import random
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import anyfloat as af
from tests.io.support import npy_bytes, random_blocks, random_tensor
from tests.models.checkpoints.test_gguf_models import METADATA, TENSORS, written
from tests.support.grid import FORMATS

ODD_NUMBERS = (0, 1, -1, 2, 7, 32, 65, 2**31, 2**63, 2**64, -(2**63), 10**30, 1.5, float("nan"), 1e308)
ODD_VALUES = (*ODD_NUMBERS, None, True, "", "F4", "\ud800", [], [[]], [0] * 70, {}, "mxfp4", "q4_k", "F64")
#: Spellings that are not the name of a format in the grid.
NAMES = (
    *(
        "posit12es0",
        "ufixed5_-3",
        "binary6p3uf",
        "bf16_ftz",
        "q4_0_search",
        "table[-1,0,1]",
        "table[-0,nan,1e300]",
    ),
    *("complex[table[-1,0,1]]", "block[table[1,2]:2x2:block[int4:allx2:f32]:offset=block[int4:allx2:f32]]"),
)


def _mutated(rng, text, words):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        new = rng.choice(
            ("", rng.choice(words), rng.choice(words), str(rng.choice(ODD_NUMBERS)), text[at:][:5] * 9)
        )
        text = text[:at] + new + text[at + rng.choice((0, 0, 1, 2)) :]
    return text


def format_names(rng, folder):
    words = "e m b fn uz _ [ ] : x = - . all block complex int _unsigned _rceil ٣ ² \0"
    words += (
        " scale_rule=signed element_scale= offset= zero_point= _search _ftz posit es fixed u binary p s f"
    )
    words += " table table[ , nan inf -0 1e-320 q4_k nf4_table block[int6:8:f16]"
    name = _mutated(
        rng, str(rng.choice([*FORMATS, *NAMES])), [*words.split(), "9" * 5000, "tensor_scale=", "rounding="]
    )
    yield name
    format = af.dtype(name)
    assert af.dtype(str(format)) is format


def einsum_specs(rng, folder):
    spec = rng.choice(("ij,jk->ik", "ii", "...i,i...->...", "ab,bc,c", "i,->i", "aab->ba", "i...j"))
    spec = _mutated(rng, spec, [*"ijkabZ,.->( é\0", "...", "->", " "])
    terms = spec.partition("->")[0].replace("...", ".").replace(" ", "").split(",")
    arrays = [
        np.ones([rng.choice((2, 2, 2, 2, 1, 0, 3)) for _ in term[:4]], np.float32) for term in terms[:4]
    ]
    yield spec, [each.shape for each in arrays]
    try:
        # NumPy stops reading at a null, and takes a diagonal of an empty axis and any other.
        if "\0" in spec or any(
            len(set(term)) < len(term) and not x.size for term, x in zip(terms, arrays, strict=False)
        ):
            raise ValueError
        expected = np.einsum(spec, *arrays)
    except (ValueError, UnicodeError):
        af.einsum(spec, *arrays)  # we take more labels than NumPy does
        return
    try:
        np.testing.assert_array_equal(af.einsum(spec, *arrays).numpy(), expected)
    except af.Error as error:
        raise AssertionError("NumPy takes it") from error


@cache
def _tensors():
    """Some of each version of the stored form."""
    x = af.ones((3, 40))
    names = ("f32", "e2m1", "e2m3", "mxfp4", "nvfp4", "e5m6", "complex32", "fp8_128x128")
    table = af.TableFormat(np.arange(-15, 15) / 7)
    blocks = af.BlockFormat(table, 8, af.BlockFormat("table[1,2,3]", 2, "float16"))
    later = {
        format.name: random_blocks(format, (2, 300))[:, 280:9:-3] for format in (af.q4_k, af.q5_1, blocks)
    }
    return {name: x.astype(name).T for name in names} | later | {"table": random_tensor(table, (5,))}


@cache
def _checkpoint():
    with tempfile.TemporaryDirectory() as folder:
        af.save(Path(folder, "x.safetensors"), _tensors())
        data = Path(folder, "x.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end].decode(), data[end:]


def _changed(rng, value):
    """One value deep inside some JSON is replaced."""
    if isinstance(value, str) and value.startswith("{") and rng.random() < 0.9:
        return json.dumps(_changed(rng, json.loads(value)))
    if isinstance(value, list | dict) and value and rng.random() < 0.95:
        key = rng.choice(
            range(len(value))
            if isinstance(value, list)
            else [*value, *["__metadata__"] * 8 * ("__metadata__" in value)]
        )
        value[key] = _changed(rng, value[key])
        return value
    return rng.choice(ODD_VALUES)


def safetensors(rng, folder):
    header, data = _checkpoint()
    header = (
        json.dumps(_changed(rng, json.loads(header)))
        if rng.random() < 0.7
        else _mutated(rng, header, '{}[]",:\\-e')
    )
    length = len(header) if rng.random() < 0.95 else rng.getrandbits(rng.choice((8, 64)))
    yield header, length
    path = Path(folder, "x.safetensors")
    path.unlink(missing_ok=True)
    path.write_bytes(
        length.to_bytes(8, "little") + header.encode() + data[: rng.choice((None, None, None, -1))]
    )
    for x in af.load(path).values():
        _read_last(x)


def _read_last(x):
    if x.size:
        x[(-1,) * x.ndim].item()


def npy(rng, folder):
    """A changed description, and changed bytes anywhere, which may be those of a table after the array."""
    path = Path(folder, "x.npy")
    af.save(path, rng.choice([x for name, x in _tensors().items() if name != "f32"]))
    with open(path, "rb") as file:
        array = np.load(file)
        tables = file.read()
    element, _, text = array.dtype.fields["bits"]
    if rng.random() < 0.6:
        text = json.dumps(_changed(rng, json.loads(text)))
    data = bytearray(npy_bytes(array.view([((text, "bits"), element)])) + tables)
    if rng.random() < 0.5:
        at = rng.randrange(len(data))
        data[at : rng.choice((at + 1, at + 1, None))] = rng.randbytes(1)
    yield bytes(data)
    path.write_bytes(data)
    _read_last(af.load(path))


#: Values of GGUF's metadata, and keys that a small Llama does not have.
ODD_METADATA = (
    *(kind(each) for kind in (np.uint32, np.uint64) for each in (0, 1, 2, 3, 16, 2**31, 2**32 - 1)),
    *(np.int32(-1), np.uint64(2**64 - 1), np.bool_(True), *np.float32([0, -1, 0.5, np.nan, np.inf])),
    *("", "llama", "gpt2", "qwen2", "qwen3", "linear", "yarn", "default", "llama-bpe", "{{", "{{ 1 / 0 }}"),
    *([""], ["a"] * 5, ["a b c"], ["x y"], ["<0x41>", "\u2581", "a", "<0xZZ>", "<s>"], None),
    *(np.full(size, each) for size in (0, 1, 5) for each in (np.int32(-7), np.int32(6), np.float32("nan"))),
)
MORE_KEYS = (
    *(
        f"llama.attention.{each}"
        for each in ("head_count_kv", "key_length", "value_length", "sliding_window")
    ),
    *(f"llama.rope.{each}" for each in ("freq_base", "dimension_count", "scaling.type", "scaling.factor")),
    *(f"tokenizer.ggml.{each}_token_id" for each in ("bos", "eot", "eom", "unknown", "padding")),
    *(f"tokenizer.ggml.add_{each}" for each in ("bos_token", "eos_token", "space_prefix")),
    *("tokenizer.ggml.scores", "tokenizer.chat_template", "tokenizer.chat_templates", "llama.vocab_size"),
    *("llama.expert_count", "general.name", "split.no", "split.count", "split.tensors.count"),
)
MORE_TENSORS = ("output.weight", "rope_freqs.weight", "blk.0.attn_q.bias", "blk.0.ffn_up.scale", "blk.9.x")


def _gguf_file(rng, path):
    """A model with changed metadata, changed tensors, or changed bytes in its header."""
    keys = rng.choices((*METADATA, *MORE_KEYS), k=rng.choice((0, 1, 1, 2, 3)))
    metadata = {key: rng.choice(ODD_METADATA) for key in keys}
    if rng.random() < 0.3:
        metadata = {
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.scores": np.float32([0, -1, -2, 0, 0]),
        } | metadata
    tensors = {}
    if rng.random() < 0.3:
        shape = rng.choice(((1,), (4,), (16,), (5, 16), (16, 256), (2, 5, 256)))
        format = rng.choice(("f32", "bf16", "int32", *("q4_0", "q4_k", "mxfp4") * (shape[-1] == 256)))
        tensors[rng.choice((*TENSORS, *MORE_TENSORS))] = af.ones(shape).astype(format)
    data = bytearray(written(path, metadata, tensors).read_bytes())
    for _ in range(rng.choice((0, 0, 1, 2))):
        at = rng.randrange(min(len(data), 1400))
        new = rng.choice((rng.randbytes(1), bytes([rng.randrange(42)]), b"\xff" * 4, b"\xff" * 8, bytes(4)))
        data[at : rng.choice((*[at + len(new)] * 9, None))] = new
    path.write_bytes(data)
    return metadata, list(tensors)


def gguf(rng, folder):
    """As tensors, as a tokenizer and as a model."""
    path = Path(folder, "x.gguf")
    yield _gguf_file(rng, path)
    with suppress(af.Error):
        for x in af.load(path).values():
            _read_last(x)
    with suppress(af.Error):
        tokenizer = af.models.load_tokenizer(path)
        tokenizer.decode(tokenizer.encode("ab a</s>\u00e9"))
    af.models.load(path)(af.asarray([[0, 0]]))


PARSERS = {each.__name__: each for each in (format_names, einsum_specs, safetensors, npy, gguf)}


def failure(name, seed, folder):
    """What went wrong, or None. A parser's function yields its input, and then runs on it."""
    case = PARSERS[name](random.Random(seed), folder)
    given, start = next(case), time.process_time()
    try:
        with suppress(af.Error):
            next(case, None)
        assert time.process_time() - start < 5, "it took too long"
    except Exception:
        return f"seed {seed}: {ascii(given)[:2000]}\n{traceback.format_exc(-2)}"
    return None


if __name__ == "__main__":
    deadline, failed = time.process_time() + float(sys.argv[2]), 0
    with tempfile.TemporaryDirectory() as scratch:
        for count in itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count(1)):
            if text := failure(sys.argv[1], count, scratch):
                failed += 1
                print(text, flush=True)
    print(f"{failed} of {count} failed")
    sys.exit(bool(failed))
