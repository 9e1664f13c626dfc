"""Every op of a function in each format, against the same steps in NumPy's own narrow arithmetic."""

import collections
import dataclasses
import functools
import inspect
import io
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy import zeros

import anyfloat as af
from anyfloat.sweep.dispatch import sweep_call
from anyfloat.sweep.request import Limits, Request

N = 32
POISSON = 2 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)
RIGHT = np.random.default_rng(0).normal(size=N)
WAVE = 1 + np.sin(np.linspace(0, 2 * np.pi, N, endpoint=False))
FIELD = WAVE.copy()
TIME = 0.0


def relative(result, reference):
    return np.linalg.norm(np.asarray(result, float) - reference) / np.linalg.norm(reference)


def row_of(function, *arguments, format="float16", **options):
    (row,) = af.sweep(function, *arguments, formats=[format], **options).rows
    assert row.failure is None
    return row


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (number,) = (n for n, line in enumerate(lines, first) if text in line)
    return f"{function.__code__.co_filename}:{number}"


def heat(u, xp=np, steps=40):
    for _ in range(steps):
        change = (xp.roll(u, 1) - u) + (xp.roll(u, -1) - u)
        u = u + change / 512
    return u


@pytest.mark.parametrize("xp", [np, af])
def test_numpys_functions_stay_in_the_format(xp):
    row = row_of(heat, WAVE, xp)
    assert row.error == pytest.approx(relative(heat(WAVE.astype(np.float16)), heat(WAVE)), rel=1e-9)
    assert row.escapes == ()


@pytest.mark.parametrize("format", ["nvfp4", "mxint8"])
def test_a_block_format_rounds_every_op_too(format):
    def q(x):
        return np.asarray(af.quantize(af.asarray(x, dtype="float32"), format).tolist(), np.float32)

    u = np.asarray(af.quantize(af.asarray(WAVE), format).tolist(), np.float32)
    for _ in range(3):
        u = q(u + q(q(q(q(np.roll(u, 1)) - u) + q(q(np.roll(u, -1)) - u)) / 512))
    expected = relative(u, heat(WAVE, steps=3))
    assert row_of(heat, WAVE, np, 3, format=format).error == pytest.approx(expected, rel=1e-6)
    as_chosen = row_of(lambda dtype: heat(af.asarray(WAVE, dtype=dtype), af, 3), format=format)
    assert as_chosen.error == pytest.approx(expected, rel=1e-6)


def conjugate_gradients(a, b, start):
    x = start(b)
    r = b - a @ x
    p = r.copy()
    size = r @ r
    for _ in range(N):
        product = a @ p
        step = size / (p @ product)
        x += step * p
        r -= step * product
        size, before = r @ r, size
        if float(size) < 1e-20:
            break
        p = r + size / before * p
    return x


def by_local_import(b):
    import numpy

    return numpy.zeros(len(b))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["e2m1", "mxfp4"])
def test_arrays_that_the_code_makes_take_the_format(format):
    starts = [
        np.zeros_like,
        lambda b: np.zeros(len(b)),
        lambda b: zeros(len(b), dtype=np.float64),
        lambda b: np.array([0.0] * len(b)),
        lambda b: np.arange(len(b)) * 0.0,
        lambda b: np.random.default_rng().random(len(b)) * 0,
        lambda b: af.zeros(len(b)),
        by_local_import,
    ]
    rows = [row_of(conjugate_gradients, POISSON, RIGHT, start, format=format) for start in starts]
    assert 0.3 < rows[0].error < 2
    assert {(row.error, row.escapes) for row in rows} == {(rows[0].error, ())}
    assert np.zeros is zeros and inspect.isbuiltin(zeros)


@pytest.mark.parametrize(
    "terms",
    [
        lambda: 1 / np.arange(1, 3000),
        lambda: (np.arange(3000) % 7 > 2).astype(float) * 0.1,
        lambda: np.random.default_rng(0).random(3000),
        lambda: np.random.rand(3000),
        lambda: np.hanning(3000),
    ],
)
def test_floats_from_integers_and_generators_take_the_format_within_their_line(terms):
    def total():
        assert isinstance(terms(), np.ndarray)
        return (terms() + 2048 - 2048).sum()

    row = row_of(total)
    assert row.error == 1 and row.escapes == ()


def test_a_result_that_numpy_alone_has_computed_is_an_escape():
    def function(x, counts):
        return x, (counts * 0.1).cumsum()

    assert row_of(function, WAVE, np.arange(9)).escapes == (line_of(function, "return"),)


def test_the_reference_is_float64_throughout():
    def total(x):
        s = af.zeros(len(x))
        for _ in range(300):
            s += x
        return s

    x = WAVE.astype(np.float32)
    expected = relative(np.cumsum(np.tile(x, (300, 1)), axis=0)[-1], 300 * x.astype(float))
    assert expected > 1e-7
    assert row_of(total, af.asarray(x), format="float32").error == pytest.approx(expected, rel=1e-6)


@dataclasses.dataclass
class Simulation:
    u: np.ndarray
    steps: int = 0

    def run(self):
        while self.steps < 3:
            push(self.u, FIELD)
            self.steps += 1
        return self.u


def push(v, a):
    v += a / 64


def push_global():
    global TIME
    while TIME < 3:
        push(FIELD, WAVE)
        TIME += 1
    return FIELD


def push_own(a):
    state = {"v": np.exp(np.arange(N) * 0) * a[0].tolist() * 0}
    state["v"] += a
    for _ in range(3):
        push(state["v"], a)
    return state["v"]


def test_writes_to_arrays_anywhere_count_and_leave_the_originals_alone():
    narrow = WAVE.astype(np.float16)
    for _ in range(3):
        narrow += WAVE.astype(np.float16) / 64
    expected = pytest.approx(relative(narrow, WAVE * (1 + 3 / 64)), rel=1e-9)
    simulation = Simulation(WAVE.copy())
    for call in (
        (simulation.run,),
        (Simulation.run, simulation),
        (push_global,),
        (functools.partial(push_own, WAVE),),
    ):
        assert row_of(*call).error == expected
    assert type(FIELD) is type(simulation.u) is np.ndarray and simulation.steps == TIME == 0
    assert np.array_equal(FIELD, WAVE) and np.array_equal(simulation.u, WAVE)


def stalled():
    return np.ones(N) * 0.25 + 1024 - 1024


CACHE = {}
memoized = functools.lru_cache(stalled)


class Lazy:
    table = None


def from_class():
    if Lazy.table is None:
        Lazy.table = stalled()
    return Lazy.table


@pytest.mark.parametrize(
    "function",
    [
        lambda: memoized(),
        lambda: CACHE["table"] if CACHE else CACHE.setdefault("table", stalled()),
        from_class,
        lambda: np.fromfunction(lambda i: i / 128 + 1024 - 1024, (N,)),
        lambda: np.fromiter((x / 4 + 1024 - 1024 for x in np.ones(3)), float),
    ],
)
def test_caches_and_callbacks_are_computed_in_each_format(function):
    row = row_of(function)
    assert (row.error, row.escapes) == (1, ())
    assert not CACHE and Lazy.table is None and not memoized.cache_info().currsize


def test_an_objects_deque_is_left_as_it_was_and_a_dataclass_can_be_returned():
    def step(simulation):
        simulation.u[0] += 1
        simulation.u.append(simulation.u[0] * 2)
        json.dumps({"largest": simulation.u[-1].max()})
        return Simulation(simulation.u[-1])

    own = WAVE.copy()
    simulation = Simulation(collections.deque([own], maxlen=1))
    row = row_of(step, simulation)
    assert row.error == pytest.approx(relative((WAVE.astype(np.float16) + 1) * 2, (WAVE + 1) * 2))
    assert row.escapes == () and simulation.u[0] is own and np.array_equal(own, WAVE)


def test_work_in_another_thread_is_an_escape():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return x + pool.submit(stalled).result()

    report = af.sweep(function, WAVE, formats="f16")
    assert report.rows[0].escapes == (line_of(function, "submit"),) and "another thread" in str(report)


def test_a_model_in_a_closure_is_trained_in_the_format_and_left_as_it_was():
    layer = af.nn.Linear(N, 1, bias=False)
    before = layer.weight.tolist()
    optimizer = af.optim.SGD(layer.parameters(), lr=1e-5, momentum=0.5)

    def train(x):
        for _ in range(2):
            optimizer.zero_grad()
            layer(x).sum().backward()
            optimizer.step()
        return layer.weight

    wide, narrow = af.sweep(train, af.asarray(WAVE, dtype="float32"), formats="float32,bf16").rows
    assert wide.error < 1e-6 and 1e-4 < narrow.error < 1e-2 and narrow.bytes == 4 * N
    assert layer.weight.tolist() == before and layer.weight.grad is None and not optimizer.state


@pytest.mark.parametrize(
    "function",
    [lambda x: x * (2 if isinstance(x, af.Tensor) else 1), lambda x, log=[]: log.append(1) or x * len(log)],
)
def test_a_reference_that_is_not_the_functions_own_result_is_refused(function):
    with pytest.raises(af.ModelError, match=r"differs by .* from the one on its original inputs"):
        af.sweep(function, WAVE)


def test_inputs_that_share_memory_and_are_written_are_refused():
    x = WAVE.copy()
    with pytest.raises(af.ArgumentError, match="writes to v, which shares memory with a"):
        af.sweep(lambda v, a: push(v, 1.0) or a, x, x[1:])
    assert row_of(lambda v, a: push(v, 1.0) or a, x[::2], x[1::2]).error > 0


def test_a_function_that_needs_numpys_own_arrays_runs_and_says_so():
    def function(x):
        own = np.ones(N)
        memoryview(own)[0] = 5.0
        return x + own

    row = row_of(function, WAVE)
    assert row.escapes == (line_of(function, "np.ones"),) and row.error > 0


def leaks(x):
    print(f"{x[0]:.3f}", float(x[1]), x[:2].tolist())
    if float(x[0]) > 5 or x[1] > 5 or int(x[2]) == 9:
        return None
    root = math.sqrt(x[3])
    fit = np.polyfit(x, x * x, 1)
    zero = np.roots(x[1:3])
    spectrum = abs(np.fft.rfft(x))
    singular = af.linalg.svdvals(x.reshape(4, -1))
    outside = x.numpy().sum()
    with af.precision("float64"):
        wide = x * 3
    return root, fit, zero, spectrum, singular, outside, wide, float(x[4])


@pytest.mark.slow
def test_the_lines_where_values_leave_the_format_are_named():
    report = af.sweep(leaks, WAVE, formats="bf16")
    texts = "math.sqrt", "np.roots", "svdvals", ".numpy()", "with af.precision"
    assert report.rows[0].escapes == tuple(line_of(leaks, each) for each in texts)
    assert "escapes" in str(report) and "to svdvals, in float64: singular =" in str(report)
    assert json.loads(json.dumps(report.to_dict()))["rows"][0]["escapes"] == list(report.rows[0].escapes)


def test_a_system_is_solved_in_the_format():
    matrix = 2 * np.eye(100) - np.eye(100, k=1) - np.eye(100, k=-1)
    row = row_of(np.linalg.solve, matrix, np.ones(100))
    assert row.error == pytest.approx(0.35, abs=0.01) and row.escapes == ()


@pytest.mark.parametrize(
    ("format", "value", "count"), [("e4m3", 30.0, 5), ("f16", 300.0, 4), ("bf16", 1e30, 4)]
)
def test_an_overflow_on_the_way_is_counted_with_its_line(format, value, count):
    def norm(x):
        halves = x / 2
        squares = (x * x).sum()
        return af.sqrt(squares) + 0 * halves[0]

    report = af.sweep(norm, np.full(4, value), formats=format)
    assert (report.rows[0].overflow, report.rows[0].first_overflow) == (count, line_of(norm, "x * x"))
    assert "squares = (x * x).sum()" in " ".join(str(report).split())


def test_the_programs_own_infinities_are_no_overflow():
    row = row_of(lambda x: af.exp(af.log(x * 0)) + x, WAVE)
    assert (row.overflow, row.first_overflow) == (0, None)


def test_the_title_names_the_treatment():
    assert "with every op in each format" in af.sweep(heat, WAVE, np, 1, formats="f16").title
    assert "the tensors that it chooses" in af.sweep(lambda dtype: af.ones(2, dtype), formats="f16").title


def test_a_metric_gets_the_programs_own_arrays():
    def largest(result, reference):
        assert type(result["u"]) is np.ndarray and result["u"].dtype == np.float64
        return abs(result["u"] - reference["u"]).max()

    row = row_of(lambda x: {"u": x}, WAVE, metric=largest)
    assert row.error == abs(WAVE.astype(np.float16) - WAVE).max()
    with pytest.raises(af.OperandError, match="metric must give one real number"):
        af.sweep(lambda x: x, WAVE, metric=lambda result, reference: result - reference)


def test_the_report_on_each_line():
    def function(x):
        small = x * 2**-30
        large = x * 2**15
        return x + small + large * 2**-15

    x = np.ones((3, 8))
    x[1, 5] = 20
    report = af.sweep(function, x, layers=True)
    layers = {each.name: each for each in report.layers}
    small, large = (layers[line_of(function, each)] for each in ("small =", "large ="))
    assert (small.largest, small.smallest, small.underflow, small.overflow) == (20 * 2**-30, 2**-30, 24, 0)
    assert (large.largest, large.overflow, large.is_first_overflow, large.outliers) == (
        20 * 2**15,
        1,
        True,
        (5,),
    )
    assert report.layers[0] is large and large.error == math.inf and large.share == pytest.approx(1)
    assert small.error == pytest.approx(2**-31, rel=1e-3)
    assert max(map(len, str(report).splitlines())) <= 80
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["layers"][0]["outliers"] == [5]


def test_the_search_keeps_the_state_wide_and_narrows_the_tendencies():
    report = af.sweep(heat, WAVE, formats="float32,f16,bf16", max_error=2e-5)
    mix = report.mix
    assert mix.verified and mix.formats["u"] is mix.formats[line_of(heat, "u = u +")] is af.float32
    assert mix.formats[line_of(heat, "change =")].bits == 16
    assert mix.bytes == report.rows[-1].bytes == N * (4 + 4 + 2) < report.rows[0].bytes
    assert relative(mix.model(WAVE), heat(WAVE)) == pytest.approx(mix.error) and 0 < mix.error <= 2e-5
    assert 0 < relative(mix.model(u=WAVE[::2] * 3), heat(WAVE[::2] * 3)) < 1e-3
    assert "change = (xp.roll" in str(report) and "Verified" in str(report)


def test_the_search_within_a_size():
    mix = af.sweep(heat, WAVE, formats="float32,f16", max_bytes=N * 10).mix
    assert mix.verified and mix.bytes == N * 10 and mix.formats[line_of(heat, "change =")] is af.float16
    assert not af.sweep(heat, WAVE, formats="float32,f16", max_bytes=N).mix.verified


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": -1}, "largest error must be a number"),
        ({"max_error": math.nan}, "largest error must be a number"),
        ({"max_bytes": "much"}, "largest size must be bytes"),
        ({"compute": "e4m3"}, "compute is for a module"),
        ({"formats": "q4_0@q8_0"}, "is for the weights of a module"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(af.ArgumentError, match=message):
        af.sweep(heat, WAVE, **options)


def test_a_function_is_swept_and_searched_on_a_device(device):
    places = set()

    def function(u):
        total = np.zeros(N)
        total += heat(u, steps=2)
        places.add(getattr(total, "device", None) if total.dtype is af.float16 else None)
        return total

    start = WAVE.astype(np.float32)
    report = sweep_call(
        "function", function, (start,), {}, Request("f16", limits=Limits(1e-3), device=device)
    )
    expected = relative(heat(start.astype(np.float16), steps=2), heat(start.astype(float), steps=2))
    assert report.rows[0].error == pytest.approx(expected, rel=1e-6) and report.mix.verified
    assert [each for each in places if each] == [device]


def error(value, exact):
    return value - exact


def largest(x):
    return float(x.max())


def leaks_through_helpers(x):
    if largest(x) > 9 or sorted(x[:2], key=lambda each: float(each)) is None:
        return None
    print(largest(x))
    np.save(io.BytesIO(), x.numpy())
    shifted = error(x, math.sqrt(x[3]))
    scaled = x / largest(x) ** 0.5
    return shifted, scaled


def test_a_helper_hides_no_escape():
    assert row_of(leaks_through_helpers, WAVE).escapes == (
        line_of(leaks_through_helpers, "math.sqrt"),
        line_of(largest, "float"),
    )
    assert row_of(lambda x: (x * 3, largest(x)), WAVE).escapes == ()
