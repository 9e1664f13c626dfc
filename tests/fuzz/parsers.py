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
from tests.support.grid import FORMATS

ODD_NUMBERS = (0, 1, -1, 2, 7, 32, 65, 2**31, 2**63, 2**64, -(2**63), 10**30, 1.5, float("nan"), 1e308)
ODD_VALUES = (*ODD_NUMBERS, None, True, "", "F4", "\ud800", [], [[]], [0] * 70, {}, "mxfp4")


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
    words += " scale_rule=signed element_scale="
    name = _mutated(rng, str(rng.choice(FORMATS)), [*words.split(), "9" * 5000, "tensor_scale=", "rounding="])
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
def _checkpoint():
    x = af.ones((3, 40))
    with tempfile.TemporaryDirectory() as folder:
        names = ("f32", "e2m1", "e2m3", "mxfp4", "nvfp4", "e5m6", "complex32", "fp8_128x128")
        af.save(Path(folder, "x.safetensors"), {name: x.astype(name).T for name in names})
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
        if x.size:
            x[(-1,) * x.ndim].item()


PARSERS = {each.__name__: each for each in (format_names, einsum_specs, safetensors)}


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
