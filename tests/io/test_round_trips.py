"""Every format and view comes back from every kind of file, and others can read the files."""

import pickle
import random

import ml_dtypes
import numpy as np
import pytest
import safetensors

import anyfloat as af
from anyfloat.formats import BUILT_IN
from anyfloat.io.descriptions import carried_spec, carrier_spec, describe
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import dense_spec_like
from tests.io.support import EXTENSIONS, assert_same, load_one, packed, random_blocks, random_tensor, save_one
from tests.support.values import assert_equal, values_of

#: Its values have all the digits of float64, and its name is a digest.
TABLE = af.TableFormat([0, -0.0, np.nan, np.inf, *np.tan(np.arange(1, 28))])
TERNARY = af.TableFormat([-1, 0, 1])
PLAIN = [
    *(format for format in BUILT_IN.values() if not isinstance(format, af.BlockFormat)),
    af.FloatFormat(5, 6),
    af.FloatFormat(2, 2, specials="p3109"),
    af.FloatFormat(2, 1, specials="fn"),
    af.FloatFormat(4, 3, bias=-3, subnormals=False, signed=False),
    af.FloatFormat(11, 30),
    af.dtype("uint1"),
    af.dtype("int3"),
    af.ComplexFormat("bf16"),
    af.ComplexFormat("e2m1"),
    af.ComplexFormat("e3m2ieee"),
    *map(
        af.dtype, ["posit5", "posit12", "fixed12_6", "ufixed3_-2", "int12", "uint40", "e5m4_ftz", "nf4_table"]
    ),
    *(TABLE, TERNARY, af.TableFormat(range(256)), af.TableFormat(range(3000)), af.TableFormat([2.5])),
    *(af.ComplexFormat(part) for part in (TABLE, af.TableFormat(range(-8, 8)), af.posit8)),
]
TILES = af.BlockFormat("int8", (4, 8), "float32")
#: Rows of 69 have superblocks of 32 with short ends.
NESTED = af.BlockFormat(
    TABLE, 8, af.BlockFormat("uint6", 4, "bf16"), offset=af.BlockFormat("int3", 4, "bf16")
)
BLOCKS = [
    *(format for format in BUILT_IN.values() if isinstance(format, af.BlockFormat)),
    TILES,
    af.BlockFormat("int4", None, "bf16", rounding="toward_zero"),
    af.BlockFormat("e2m2", 5, "e3m2", tensor_scale="e3m2", element_scale=2**-20, scale_rule="rceil"),
    af.BlockFormat("uint4", 8, "float16", zero_point="uint4"),
    af.BlockFormat(TERNARY, 4, TABLE, offset=af.TableFormat([-2, 0.1]), tensor_scale=af.TableFormat([1, 3])),
    af.BlockFormat("uint4", 8, "float16", zero_point=TERNARY),
    af.BlockFormat("int4", (2, 4), af.BlockFormat(TABLE, (2, None), "float32")),
    af.BlockFormat("uint4", None, "float16", offset=af.BlockFormat("int8", 3, TERNARY)),
    af.BlockFormat("int4", 1, af.BlockFormat("int8", 3, "float16")),
    NESTED,
]
VIEWS = {
    "transposed": lambda x: x.T,
    "rows": lambda x: x[1:4],
    "row": lambda x: x[3],
    "cut": lambda x: x[1:, 7:67],
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[::2, 3::3],
    "long steps": lambda x: x[:, ::-68],
    "element": lambda x: x[1, 35],
    "broadcast": lambda x: af.broadcast_to(x[1], (3, 69)),
    "split": lambda x: x[:, :64].reshape(5, 8, 8),
    "empty": lambda x: x[:, 9:9],
}


def stored_bytes(path):
    """What the safetensors package or NumPy finds in a file."""
    if path.suffix == ".safetensors":
        return bytes(dict(safetensors.deserialize(path.read_bytes()))["x"]["data"])
    if path.suffix == ".npy":
        return np.load(path, allow_pickle=False).tobytes()
    with np.load(path, allow_pickle=False) as archive:
        return archive["x"].tobytes()


def round_trips(folder, x):
    index = folder / "x.safetensors.index.json"
    af.save(index, {"x": x, "again": x}, max_shard_bytes=1)
    results = [af.load(index, mmap=True)["again"], pickle.loads(pickle.dumps(x))]
    for loaded in results:
        assert_same(loaded, x)
    for extension in EXTENSIONS:
        path = folder / f"x{extension}"
        save_one(path, x)
        assert stored_bytes(path) == packed(x)
        results.append(load_one(path))
        assert_same(results[-1], x)
    return results


@pytest.mark.parametrize("format", PLAIN, ids=str)
def test_plain_formats(tmp_path, format):
    for shape in [(2, 4), (3, 5), (), (0, 3)]:
        round_trips(tmp_path, random_tensor(format, shape))


@pytest.mark.parametrize("format", BLOCKS, ids=str)
def test_block_formats(tmp_path, format):
    for shape, axis in [((2, 64), -1), ((5, 35), -1), ((37, 3), 0), ((), -1), ((0, 40), -1), ((3, 0), -1)]:
        x = random_blocks(format, shape, axis)
        for loaded in round_trips(tmp_path, x):
            assert loaded._spec.layout == x._spec.layout


@pytest.mark.parametrize(
    "format", ["bf16", "e2m1", "e3m2", "complex128", "complex[e3m2ieee]", TABLE, "posit12"], ids=str
)
def test_views_of_plain_tensors(tmp_path, format):
    x = random_tensor(format, (5, 69))
    for view in VIEWS.values():
        round_trips(tmp_path, view(x))


@pytest.mark.parametrize("format", [af.nvfp4, TILES], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_views_of_block_tensors(tmp_path, format, view):
    values = np.random.default_rng(0).normal(size=(5, 69)) * np.arange(1, 70)
    whole = af.asarray(values.astype(np.float32)).astype(format)
    x = VIEWS[view](whole)
    for loaded in round_trips(tmp_path, x):
        assert loaded.tolist() == x.tolist()


@pytest.mark.parametrize("view", VIEWS)
def test_views_of_superblocks(tmp_path, view):
    x = VIEWS[view](random_blocks(NESTED, (5, 69)))
    for loaded in round_trips(tmp_path, x):
        assert_equal(loaded, values_of(x))


def any_view(rng, x):
    """A view of a view, or the same one where a reshape would need a copy."""
    if x.ndim > 3 or not x.ndim:
        return x[..., 0] if x.size and x.ndim else x
    size = x.shape[-1]
    cut = slice(rng.randint(-size, size), rng.choice([None, None, rng.randint(0, size)]))
    inner = rng.choice([n for n in (1, 2, 4, 16, 32, 64, 256, 512) if size % n == 0])
    views = [
        lambda: x[..., cut],
        lambda: x[..., :: rng.choice([-1, 2, -3, 32, 40, -256])],
        lambda: x.T,
        lambda: af.reshape(x, (*x.shape[:-1], size // inner, inner), copy=False),
        lambda: af.reshape(x, -1, copy=False),
        lambda: af.broadcast_to(x[..., :1], x.shape),
    ]
    try:
        return rng.choice(views)()
    except af.ArgumentError:
        return x


def test_every_view_of_a_k_quant_has_a_description():
    """This needs no kernel, so it can try many."""
    whole = random_blocks(af.q4_k, (2, 1024))
    for seed in range(500):
        rng = random.Random(seed)
        x = whole
        for _ in range(4):
            x = any_view(rng, x)
            spec = carried_spec(describe(x._spec), carrier_spec(x._spec), None)
            assert spec.layout == dense_spec_like(x.dtype, x._spec.layout, CPU).layout


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_loaded_block_tensor_takes_only_writes_of_whole_blocks(tmp_path, extension):
    path, x = tmp_path / f"x{extension}", af.ones((2, 64)).astype(af.mxfp4)
    save_one(path, x)
    loaded = load_one(path)
    loaded[0, 32:] = 48
    assert loaded.tolist() == [[1] * 32 + [48] * 32, [1] * 64]
    save_one(path, x[:, 5:])
    with pytest.raises(af.ArgumentError, match="part of a block"):
        load_one(path)[:, :32] = 48
    loaded = load_one(path)
    loaded[:, :27] = 48
    assert loaded.tolist() == [[48] * 27 + [1] * 32] * 2


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_numpy_arrays_are_values(tmp_path, extension):
    path, base = tmp_path / f"x{extension}", np.array([[0, 1, 2], [3, 4, 6]])
    arrays = [base.astype(each) for each in (">f4", ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn)]
    for array in [*arrays, base.astype(ml_dtypes.bfloat16).T, base.astype("u2")[::-1], np.float16(1.5)]:
        save_one(path, array)
        loaded = load_one(path).numpy()
        assert (loaded.dtype.name, loaded.tolist()) == (array.dtype.name, array.tolist())


@pytest.mark.parametrize("extension", [".safetensors", ".npz"])
def test_names_and_their_order_are_kept(tmp_path, extension):
    names = ["z", "", "a/b.npy", "../up", 'größe "😀"\n', "anyfloat:z", "z.scales", "file"]
    formats = ["int4", "uint8", "float64", "e5m6"] * 2
    tensors = {name: random_tensor(formats[n], (n + 1,), n) for n, name in enumerate(names)}
    path = tmp_path / f"x{extension}"
    af.save(path, tensors)
    loaded = af.load(path)
    assert list(loaded) == names
    for name in names:
        assert_same(loaded[name], tensors[name])
    af.save(path, {})
    assert af.load(path) == {}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_gradients_are_not_saved_and_a_loaded_tensor_can_have_them(tmp_path, extension):
    path = tmp_path / f"x{extension}"
    save_one(path, random_tensor("bf16", (2, 3)).detach().requires_grad_().T)
    loaded = load_one(path)
    assert not loaded.requires_grad
    assert loaded.requires_grad_().requires_grad
