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


PARSERS = {each.__name__: each for each in (format_names, einsum_specs, safetensors, npy)}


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
