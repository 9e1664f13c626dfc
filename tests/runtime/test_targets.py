"""Each CPU class's kernels compile, call nothing, fill its vectors, and are right where they can run."""

import ctypes
import re
import struct
from functools import cache

import pytest

import anyfloat as af
from anyfloat.backends.cpu import llvm, targets
from tests.support.processes import run_python


def ones(name, *shape):
    return af.ones(shape or 300, name)


def product(left, right, rows, depth, columns):
    return af.matmul, ones(left, rows, depth), ones(right, columns, depth).T


@cache
def calls():
    functions = af.fuse(lambda x, y: af.exp(x) + af.log(y) + af.tanh(x) ** y + x // y + af.sqrt(x))
    return {
        "functions": (functions, ones("float16"), ones("bf16")),
        "float64 functions": (functions, ones("float64"), ones("e4m3")),
        "integers": (af.fuse(lambda x, y: x // y + x % y + x**y + (x >> y)), ones("int64"), ones("int4")),
        "complex": (af.fuse(lambda x, y: af.exp(x) / y + abs(x)), ones("complex64"), ones("complex32")),
        "packed": (af.fuse(af.add, dtype="e3m2"), ones("e2m1"), ones("e2m3", 301)[1:]),
        "casts": (
            af.fuse(
                lambda x, n: (x.astype("float16"), x.astype("uint64"), n.astype("bf16"), x.astype("e5m2"))
            ),
            ones("float64"),
            ones("uint64"),
        ),
        "sum": (af.sum, ones("float16", 1 << 20)),
        "mean": (lambda x: x.mean(0), ones("mxfp4", 100, 64)),
        "argmax": (af.argmax, ones("e4m3")),
        "blocked product": product("bf16", "mxfp4", 200, 256, 200),
        "complex product": product("complex64", "complex64", 100, 100, 100),
        "product of one row": product("float16", "e4m3", 1, 512, 300),
        "product in words": product("float32", "q4_0", 2, 576, 300),
        "product of integers": product("q8_0", "mxfp4", 1, 576, 300),
        "product of bytes": product("mxint8", "q8_0", 3, 576, 300),
        "blocked product of integers": product("q8_0", "q4_k", 40, 512, 200),
        "attention": (af.nn.functional.scaled_dot_product_attention, *[ones("bf16", 40, 24)] * 3),
        "decoding": (
            af.nn.functional.scaled_dot_product_attention,
            ones("f32", 1, 32),
            *[ones("q8_0", 9, 32)] * 2,
        ),
        "convolution": (af.nn.functional.conv2d, ones("float16", 3, 9, 9), ones("e4m3", 4, 3, 3, 3)),
        "depthwise": (af.nn.functional.conv2d, ones("float32", 1, 9, 9), ones("float32", 1, 1, 3, 3)),
        "every other": (lambda x: -x[::2], ones("float32")),
        "product with rows": (af.matmul, ones("float32", 1, 512), ones("e2m3", 512, 304)),
        "small product": product("float64", "float64", 3, 3, 3),
        "gett": (af.einsum, "akbl,lck->cba", ones("float16", 20, 6, 20, 20), ones("complex64", 20, 20, 6)),
        "folded": (af.einsum, "akbl,lck->cba", ones("e4m3", 20, 6, 20, 20), ones("bf16", 20, 20, 6)),
        "permutation": (lambda x: x.T * 2, ones("bf16", 100, 100)),
        "rows": (af.softmax, ones("e4m3", 4, 100)),
        "scan": (af.cumsum, ones("float16", 10_000)),
        "gather and scatter": (lambda x: af.add.at(x, [1, 0, 1], x[:3]), ones("e2m1", 4, 40)),
        "sort": (lambda x: (af.sort(x), af.argsort(x.reshape(-1))), ones("bf16", 3000, 30)),
        "quantize": (af.quantize, ones("float32", 4, 64), "nvfp4"),
        "random": (af.random.default_rng(0).standard_normal, 300, "bf16"),
    }


def undefined_in_elf(image):
    (start,), (size, count) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 58)
    sections = [struct.unpack_from("<IIQQQQI", image, start + size * number) for number in range(count)]
    ((*_, offset, length, strings),) = [section for section in sections if section[1] == 2]
    symbols = struct.iter_unpack("<IxxH16x", image[offset : offset + length])
    return [sections[strings][4] + name for name, section in symbols if name and not section]


def undefined_in_mach_o(image):
    command = 32
    while (header := struct.unpack_from("<II", image, command))[0] != 2:  # LC_SYMTAB
        command += header[1]
    offset, count, strings = struct.unpack_from("<III", image, command + 8)
    symbols = struct.iter_unpack("<IB11x", image[offset : offset + 16 * count])
    return [strings + name + 1 for name, type in symbols if not type & 0x0E]  # past the underscore


def undefined_symbols(image):
    """Each reader gives the places of their names."""
    places = {b"\x7fELF": undefined_in_elf, b"\xcf\xfa\xed\xfe": undefined_in_mach_o}[image[:4]](image)
    return [image[place:].partition(b"\0")[0].decode() for place in places]


#: On Windows, llvmlite links ELF objects too.
SYSTEMS = {"Linux": "unknown-linux-gnu", "macOS": "apple-macosx14.0", "Windows": "pc-windows-msvc-elf"}


def emit(source, name, system="Linux", **options):
    target = targets.CLASSES[name]
    triple = f"{target.architecture}-{SYSTEMS[system]}"
    return llvm.emit(source, triple, target.model, target.features, **options)


@cache
def sources(name):
    return {
        label: {kernel.source for kernel in af.explain(*call, target=f"cpu:{name}")}
        for label, call in calls().items()
    }


def assert_nothing_is_called(name, system):
    calling_out = "define double @f(double %x) {\n %y = frem double %x, 3.0\n ret double %y\n}"
    assert undefined_symbols(emit(calling_out, name, system)) == ["fmod"]
    given = {"__chkstk"} if system == "Windows" else set()
    for label, texts in sources(name).items():
        assert texts, label
        for source in texts:
            assert set(undefined_symbols(emit(source, name, system))) <= given, label


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "system"),
    [("avx512", "Linux"), ("avx2", "Windows"), ("x86-64", "Linux"), ("neon", "macOS")],
)
def test_every_kind_of_kernel_compiles_and_calls_nothing(name, system):
    assert_nothing_is_called(name, system)


@pytest.mark.whole_grid
@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("name", targets.CLASSES)
def test_that_holds_for_every_class_on_every_system(name, system):
    assert_nothing_is_called(name, system)


def test_a_frame_of_many_pages_links_and_runs():
    source = """define i8 @f() nounwind {
        %frame = alloca [65536 x i8]
        store volatile i8 7, ptr %frame
        %first = load volatile i8, ptr %frame
        ret i8 %first
    }"""
    assert undefined_symbols(emit(source, "avx2", "Windows")) == ["__chkstk"]
    library = llvm.Library(llvm.emit(source, llvm.host_triple(), "generic", ""), "f")
    assert ctypes.CFUNCTYPE(ctypes.c_int8)(library.address)() == 7


def test_the_calls_reach_each_form_of_product():
    names = {
        kernel.name for label, call in calls().items() if "product" in label for kernel in af.explain(*call)
    }
    assert names >= {"gemm_blocked", "gemv_dots", "gemv_axpy", "gemm_small"}


@pytest.mark.parametrize(
    ("name", "instruction", "wider"),
    [
        ("avx512", r"v(mul|fmadd\d+)ps\s.*%zmm", None),
        ("avx2", r"v(mul|fmadd\d+)ps\s.*%ymm", "%zmm"),
        ("x86-64", r"\smulps\s.*%xmm", "%[yz]mm"),
        ("neon", r"f(mul|mla)(\s+v\d+)?\.4s", None),
    ],
)
def test_kernels_fill_the_classs_vectors(name, instruction, wider):
    for call in ((af.multiply, ones("float32"), ones("bf16")), calls()["blocked product"]):
        kernels = af.explain(*call, target=f"cpu:{name}")
        text = "".join(emit(kernel.source, name, assembly=True).decode() for kernel in kernels)
        assert re.search(instruction, text)
        assert not (wider and re.search(wider, text))


SAMPLE = """
    import ml_dtypes
    from numpy.testing import assert_allclose, assert_array_equal

    values = np.random.default_rng(0).uniform(0.1, 5, (67, 96)).astype(np.float32)
    x, exact = af.asarray(values), values.astype(np.float64)
    for scalar in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float6_e2m3fn):
        assert_array_equal(x.astype(scalar).tolist(), values.astype(scalar).astype(float))
    results = af.fuse(lambda x: (af.exp(x), af.log(x), af.tanh(x), x**x, x // 0.25))(x)
    wanted = (np.exp(exact), np.log(exact), np.tanh(exact), exact**exact, exact // 0.25)
    for result, expected in zip(results, wanted):
        assert_allclose(result.numpy(), expected, rtol=4 * 2.0**-23)
    assert_allclose(x.sum(1).numpy(), exact.sum(1), rtol=96 * 2.0**-24)
    assert x.argmax().item() == values.argmax()

    whole = np.ceil(values).clip(0, 4)
    blocks = af.asarray(whole).astype("mxfp4")
    for rows in (67, 1):
        assert_array_equal((af.asarray(whole[:rows]) @ blocks.T).numpy(), whole[:rows] @ whole.T)
    print(af.explain(af.exp, x)[0].target, af.random.default_rng(0).integers(1 << 62, size=3).tolist())
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", targets.runnable_classes())
def test_each_class_that_this_machine_runs_gives_the_expected_values(name):
    bits = af.random.default_rng(0).integers(1 << 62, size=3).tolist()
    assert run_python(SAMPLE, ANYFLOAT_CPU=name) == f"cpu:{name} {bits}"
