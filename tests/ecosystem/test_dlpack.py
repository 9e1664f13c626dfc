"""DLPack with NumPy, PyTorch and JAX."""

import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest

import anyfloat as af
from tests.io.support import assert_same, packed, random_tensor
from tests.support.processes import run_python

NUMPY = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMPY += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NARROW = ["bfloat16", *(f"float8_{name}" for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"))]
VIEWS = [np.s_[...], np.s_[1:, ::2], np.s_[:, 1], np.s_[2, 3, ...], np.s_[:0], np.s_[None, :, 2:]]
#: Positions in DLManagedTensorVersioned on 64-bit machines, from dlpack.h.
FIELDS = {
    "major": (0, ctypes.c_uint32),
    "flags": (24, ctypes.c_uint64),
    "device": (40, ctypes.c_int32),
    "code": (52, ctypes.c_uint8),
    "bits": (53, ctypes.c_uint8),
    "lanes": (54, ctypes.c_uint16),
    "byte_offset": (72, ctypes.c_uint64),
}
pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


def field(capsule, name):
    offset, kind = FIELDS[name]
    return kind.from_address(pointer(capsule, b"dltensor_versioned") + offset)


def exported(x, *names, **options):
    capsule = x.__dlpack__(max_version=(1, 1), **options)
    return tuple(field(capsule, name).value for name in names)


class Foreign:
    """An array of another library, whose capsules have some fields changed."""

    def __init__(self, array, **changes):
        self.array, self.changes = array, changes

    def __dlpack_device__(self):
        return self.changes.get("device", 1), 0

    def __dlpack__(self, *, dl_device=None, **options):
        capsule = self.array.__dlpack__(**options)
        for name, value in ({} if dl_device == (1, 0) else self.changes).items():
            field(capsule, name).value = value
        return capsule


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_shares_both_ways(name):
    base = np.arange(24).reshape(4, 6).astype(name)
    for array in [base.T, *(base[view] for view in VIEWS)]:
        x = af.from_dlpack(array, copy=False)
        assert (x.dtype, x.shape, x.tolist()) == (af.dtype(name), array.shape, array.tolist())
        back = np.from_dlpack(x, copy=False)
        np.testing.assert_array_equal(back, array, strict=True)
        assert not array.size or back.ctypes.data == array.ctypes.data


@pytest.mark.parametrize("name", [*NARROW, "float32", "bool", "complex32", "int64"])
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_pytorch_shares_both_ways(torch, name):
    x = af.asarray([[0.5, 1, 2], [4, 8, 16]]).astype(name)
    for view in (x, x.T, x[1:, ::2], x[1, 1], x[:0]):
        theirs = torch.from_dlpack(view)
        assert (theirs.dtype, theirs.shape) == (getattr(torch, name), view.shape)
        assert theirs.tolist() == view.tolist()
        assert_same(af.from_dlpack(theirs, copy=False), view)
    theirs = torch.from_dlpack(x)
    af.from_dlpack(theirs)[0, 0] = x[1, 1]
    assert theirs.tolist()[0][0] == x[0, 0].item() == x[1, 1].item()


def test_pytorch_has_fp4_in_pairs(torch):
    x = random_tensor("e2m1", (4, 8))
    for view, is_shared in [(x, 1), (x[::2, 2:6], 1), (x[:, 1:5], 0), (x.T, 0), (x[:, ::2], 0)]:
        theirs = torch.from_dlpack(view)
        assert (theirs.dtype, theirs.shape[-1]) == (torch.float4_e2m1fn_x2, view.shape[-1] // 2)
        assert theirs.view(torch.uint8).numpy().tobytes() == packed(view)
        assert (0 <= theirs.data_ptr() - x._fields[0] < x.nbytes) == is_shared
        assert_same(af.from_dlpack(theirs, copy=False), view)
    turned = torch.from_dlpack(x).T
    assert packed(af.from_dlpack(turned)) == turned.view(torch.uint8).numpy().tobytes()
    with pytest.raises(BufferError, match="without a copy"):
        af.from_dlpack(turned, copy=False)


def test_negative_strides_come_in_shared_and_go_out_copied(torch):
    array = np.arange(6.0).reshape(2, 3)
    x = af.from_dlpack(array[::-1, ::-2], copy=False)
    x[0, 0] = 9
    assert torch.from_dlpack(x).tolist() == array[::-1, ::-2].tolist() == [[9, 3], [2, 0]]
    with pytest.raises(BufferError, match="negative stride"):
        x.__dlpack__(copy=False)


@pytest.mark.parametrize(
    "name", [*NARROW, "float32", "int8", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
)
def test_jax_shares_both_ways(jnp, name):
    values = np.array([[0.5, 1, 2], [4, 8, 2]]).astype(getattr(jnp, name))
    x = af.asarray(values, copy=True)
    theirs = jnp.from_dlpack(x)
    assert (theirs.dtype, theirs.tolist()) == (values.dtype, values.tolist())
    back = af.from_dlpack(theirs, copy=False)
    assert_same(back, x)
    assert back._fields[0] == theirs.unsafe_buffer_pointer() == x._fields[0]
    with pytest.raises(af.ArgumentError, match="read-only"):
        back[0, 0] = 1
    assert jnp.from_dlpack(back).tolist() == values.tolist()


def test_fp4_from_jax(jnp):
    values = [[0.5, 1, -6], [4, 3, 1.5], [0, 2, -1]]
    x = af.from_dlpack(jnp.asarray(values, jnp.float4_e2m1fn))
    assert (x.dtype, x.tolist()) == (af.float4_e2m1fn, values)


@pytest.mark.parametrize(
    ("name", "element"),
    [("int4", (0, 4, 1)), ("uint4", (1, 4, 1)), ("e2m3", (15, 6, 1)), ("e2m1", (17, 4, 1))],
)
def test_packed_formats_are_a_bit_stream(name, element):
    x = random_tensor(name, (5, 7))
    assert exported(x, "code", "bits", "lanes", copy=False) == element
    assert_same(af.from_dlpack(Foreign(x[4:]), copy=False), x[4:])
    for view in (x[1:], x.T, x[::-1], x[1, 2]):
        assert_same(af.from_dlpack(Foreign(view)), view)


def test_padded_elements_and_a_byte_offset():
    codes = np.array([1, 2, 15, 7], np.uint8)
    assert af.from_dlpack(Foreign(codes, code=17, bits=4, flags=4)).tolist() == [0.5, 1, -6, 6]
    assert af.from_dlpack(Foreign(codes[:2], byte_offset=2)).tolist() == [15, 7]


def test_copies_and_flags():
    array = np.arange(3.0)
    x = af.asarray(array)
    assert (exported(x, "flags"), exported(x, "flags", copy=True)) == ((0,), (2,))
    for copy in (af.from_dlpack(array, copy=True), af.from_dlpack(x, copy=True)):
        copy[0] = 7
    assert array.tolist() == [0, 1, 2]
    assert not np.shares_memory(np.from_dlpack(x, copy=True), array)
    unaligned = af.asarray(np.zeros(9, np.uint8)[1:].view(np.float32))
    assert np.from_dlpack(unaligned).flags.aligned


def test_read_only_memory_stays_so():
    array = np.arange(3.0)
    array.flags.writeable = False
    for x in (af.from_dlpack(array), af.from_dlpack(Old(np.arange(3.0))), af.broadcast_to(af.ones(1), 3)):
        assert not np.from_dlpack(x).flags.writeable
        with pytest.raises(BufferError, match="read-only"):
            x.__dlpack__(copy=False)
        assert not np.shares_memory(np.from_dlpack(Old(x)), x.numpy())


@pytest.mark.parametrize(
    "use", [lambda x: x.__dlpack__(), np.from_dlpack, lambda x: af.from_dlpack(Foreign(x))]
)
def test_memory_lives_as_long_as_its_last_user(use):
    array = np.arange(3.0)
    alive, users = weakref.ref(array), [use(af.from_dlpack(array))]
    del array
    gc.collect()
    assert alive() is not None
    thread = threading.Thread(target=users.clear)
    thread.start()
    thread.join()
    assert alive() is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"major": 2}, "DLPack 2"),
        ({"code": 3}, "no format"),
        ({"lanes": 0}, "no format"),
        ({"device": 4}, "device="),
    ],
)
def test_a_refused_array_is_let_go(changes, words):
    array = np.arange(3.0)
    alive = weakref.ref(array)
    with pytest.raises(af.ExchangeError, match=f"^from_dlpack: .*{words}"):
        af.from_dlpack(Foreign(array, **changes))
    del array
    gc.collect()
    assert alive() is None


def test_exceptions_survive_a_deleter_and_the_exit_is_clean():
    program = """
        kept = np.from_dlpack(af.ones(3)), af.from_dlpack(np.ones(3)), af.ones(3).__dlpack__()
        try:
            [np.from_dlpack(af.ones(3)), af.from_dlpack(np.ones(3)), af.ones(3).__dlpack__(), 1 / 0]
        except ZeroDivisionError:
            print("kept")
        try:
            np.from_dlpack(af.ones(3, dtype="bf16"))
        except (BufferError, RuntimeError):
            print("refused")
    """
    assert run_python(program).split() == ["kept", "refused"]


def test_what_cannot_be_exchanged():
    for format, words in [("mxfp4", ".codes"), ("tfloat32", "view"), ("e5m6", "view")]:
        with pytest.raises(BufferError, match=f"^__dlpack__: .*{words}"):
            af.ones(32, dtype=format).__dlpack__()
    with pytest.raises(BufferError, match="cannot go out"):
        af.ones(1).__dlpack__(dl_device=(2, 0))
    with pytest.raises(af.ArgumentError, match="stream"):
        af.ones(1).__dlpack__(stream=1)
    with pytest.raises(AttributeError, match=r"^from_dlpack: .*got list"):
        af.from_dlpack([1])


def test_other_devices_take_a_copy_on_request(device):
    x = af.from_dlpack(Foreign(np.arange(3, dtype=np.float32), device=4), device=device)
    assert (x.device, np.from_dlpack(x, device="cpu").tolist()) == (device, [0, 1, 2])
    af.from_dlpack(x, copy=False)[0] = 5
    assert x.tolist() == [5, 1, 2]
    assert (x.__dlpack_device__() == (1, 0)) == (device == "cpu")
    if device != "cpu":
        for options in ({"dl_device": (4, 0)}, {"dl_device": (1, 0), "copy": False}):
            with pytest.raises(BufferError, match=r"^__dlpack__: "):
                x.__dlpack__(**options)
        with pytest.raises(BufferError, match="without a copy"):
            af.from_dlpack(np.ones(1, np.float32), device=device, copy=False)


def test_asarray_shares_a_pytorch_tensor_that_numpy_cannot_hold(torch):
    theirs = torch.tensor([1.0, 2.0], dtype=torch.bfloat16)
    x = af.asarray(theirs, copy=False)
    theirs[0] = 3
    assert (x.dtype, x.tolist()) == (af.bfloat16, [3, 2])
