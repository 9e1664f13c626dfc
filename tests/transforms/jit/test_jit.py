"""Each way in which a replay could lie."""

import collections
import dataclasses
import functools
import gc

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime import views
from anyfloat.transforms.jit import function as jit_function
from tests.support.devices import assert_same_bits
from tests.support.replays import counted


def normal(shape, seed, device, format="f32"):
    return af.random.default_rng(seed).normal(size=shape, dtype=format, device=device)


@pytest.mark.parametrize("format", ["bf16", "e2m3", "mxfp4"])
def test_the_same_bits_for_other_values_and_places(format, device):
    def function(x, w):
        y = af.softmax(x @ w.T + af.asarray([1.0, 2.0, 3.0], device=device))
        return {"y": y, "sum": (x[1:].sum(0), 7), "view": x[1]}

    step, runs = counted(function)
    data, w = normal((40, 64), 0, device, format), normal((3, 64), 1, device)
    for x in (data[:4], data[8:12], data[4:8].copy(), data[24:28], data[:4], data[:4], data[:4]):
        got, expected = step(x, w), function(x, w)
        assert got["sum"][1] == 7 and got["view"]._storages == x._storages
        for name, take in (
            ("y", lambda each: each),
            ("sum", lambda each: each[0]),
            ("view", lambda each: each),
        ):
            assert_same_bits(take(got[name]), take(expected[name]))
    assert len(runs) == 1


def test_each_step_is_rounded_as_without_it(device):
    step = af.jit(lambda x, y: (x + y) - x)
    assert [
        step(*(af.asarray(each, "bf16", device=device) for each in (256, 0.5))).item() for _ in range(3)
    ] == [0] * 3


def test_results_are_fresh(device):
    step = af.jit(lambda x: (x * 2, af.zeros(2, device=device), af.asarray([5.0], device=device)))
    results = [step(af.full(2, n, af.float32, device=device)) for n in range(4)]
    for each in results[1]:
        each += 100
    assert [[each.tolist() for each in found] for found in results[2:]] == [
        [[2 * n] * 2, [0, 0], [5]] for n in (2, 3)
    ]


def test_it_is_captured_again_for_whatever_else_an_argument_is():
    function = lambda x, scale=1: (x * scale).sum(0)  # noqa: E731
    step, runs = counted(function)
    x = normal((4, 4), 0, "cpu")
    calls = [
        (x,),
        (x[1:],),
        (x.T,),
        (x.astype("f16"),),
        (x, 2),
        (x, 2.0),
        (x, -0.0),
        (x, 0.0),
        (x.reshape(-1)[1:13].reshape(3, 4),),
    ]
    for arguments in calls * 2:
        assert_same_bits(step(*arguments), function(*arguments))
    assert len(runs) == len(calls)
    assert step(x, scale=3).tolist() == function(x, 3).tolist()


def test_a_numpy_array_stays_one():
    function = lambda array, x: (type(array).__name__, x * array + float(array.max()))  # noqa: E731
    step, runs = counted(function)
    array = np.ones(2, np.float32)
    for value in (1, 1, 2, 2):
        array[0] = value
        kind, y = step(array, af.ones(2))
        assert (kind, y.tolist()) == ("ndarray", [2 * value, 1 + value])
    assert len(runs) == 2


def test_arguments_that_alias(device):
    state = af.ones(4, device=device)

    def function(x, y):
        x[1:] += y[:-1]
        state[...] += x
        return x + y

    step, runs = counted(function)
    for choose in (
        lambda a, b: (a, b),
        lambda a, b: (a, a),
        lambda a, b: (a, state),
        lambda a, b: (a, b),
        lambda a, b: (state, b),
    ):
        found = []
        for each in (step, function):
            state[...] = 1
            a, b = af.arange(4.0, device=device), af.full(4, 10.0, device=device)
            found.append([x.tolist() for x in (each(*choose(a, b)), a, b, state)])
        assert found[0] == found[1]
    assert len(runs) == 4


def test_an_argument_that_is_closed_over_too():
    w = af.ones(2)
    step = af.jit(lambda x: x + w)
    assert [step(each).tolist() for each in (w, af.zeros(2))] == [[2, 2], [1, 1]]


def test_closed_over_tensors_are_read_where_they_are_and_may_be_replaced():
    box = [af.ones(2)]
    step, runs = counted(lambda x: x * box[0])
    step(af.ones(2))
    box[0] += 1
    assert step(af.ones(2)).tolist() == [2, 2] and len(runs) == 1
    box[0] = af.full(2, 7.0)
    assert step(af.ones(2)).tolist() == [7, 7]


def test_state_that_is_made_on_first_use_is_made_once(device):
    state = {}

    def function(x):
        if not state:
            state["total"] = af.asarray([0.0], device=device)
        state["total"] += x
        scratch = af.asarray([1.0], device=device)
        scratch += x
        return state["total"] * scratch

    step, runs = counted(function)
    assert [step(af.ones(1, device=device)).item() for _ in range(5)] == [2, 4, 6, 8, 10] and len(runs) == 2


def test_random_numbers_move_on(device):
    def function(x):
        noise = generator.normal(0, 2, x.shape, device=device) + af.random.uniform(
            size=x.shape, device=device
        )
        return noise + af.random.default_rng(1).random(x.shape, device=device), x.astype(
            "e2m1", rounding="stochastic"
        )

    x, found = af.full(64, 0.25, device=device), []
    for each in (function, af.jit(function)):
        generator, results = af.random.default_rng(0), []
        for seed in (3, 4):
            af.random.seed(seed)
            results += [[y.tolist() for y in each(x)] for _ in range(4)]
        found.append(results)
    assert found[0] == found[1] and found[0][2][0] != found[0][3][0] and found[0][2][1] != found[0][3][1]


@pytest.mark.parametrize("format", ["f32", "bf16"])
@pytest.mark.parametrize("where", ["inside", "outside", "never"])
def test_gradients(format, where, device):
    def trained(wrap):
        w, kept = normal((3, 5), 0, device, format).requires_grad_(), []

        def backward(x):
            if where == "inside":
                w.grad = None
            (loss := af.tanh(x @ w).sum()).backward()
            return loss

        def update():
            with af.no_grad():
                w[...] -= w.grad * 0.125

        backward, update = wrap(backward), wrap(update)
        for seed in range(5):
            if where == "outside":
                w.grad = None
            kept += [backward(normal((2, 3), seed, device)), w.grad]
            update()
        return [each.tolist() for each in (w, *kept)]

    lists = []
    assert trained(lambda each: lists.append(counted(each)) or lists[-1][0]) == trained(lambda each: each)
    assert all(len(runs) <= (3 if where == "never" else 1) for _, runs in lists)


def test_backward_notices_what_a_replay_changed():
    x, scale = af.ones(2, requires_grad=True), af.ones(2)
    bump = af.jit(lambda y: af.add(y, 1, out=y))
    for _ in range(2):
        loss = (x * scale).sum()
        bump(scale)
        with pytest.raises(af.GradientError, match="changed in place"):
            loss.backward()


def test_gradients_flow_through_it(device):
    w = af.asarray([1.0, 2.0], device=device, requires_grad=True)
    squares, doubled = af.jit(lambda x: (x * x).sum()), af.jit(lambda: w * 2)
    for count in range(1, 4):
        assert af.grad(squares)(w.detach()).tolist() == [2, 4]
        (squares(doubled()) + w.sum()).backward()
        assert w.grad.tolist() == [9 * count, 17 * count]


def test_a_loss_that_backward_has_passed_is_spent_in_a_replay_too():
    w = af.ones(2, requires_grad=True)

    def function():
        w.grad = None
        (loss := (w * w).sum()).backward()
        return loss

    step, runs = counted(function)
    for _ in range(3):
        loss = step()
        assert loss.requires_grad
        with pytest.raises(af.GradientError, match="freed by an earlier backward"):
            loss.backward()
    assert len(runs) == 1


def test_an_index_out_of_range_raises_in_a_replay(device):
    table, total = af.arange(4.0, device=device), af.zeros(1, device=device)
    step, runs = counted(lambda indices: af.add(total, table[indices], out=total))
    for _ in range(3):
        step(af.asarray([3], device=device))
    with pytest.raises(IndexError, match="out of range"):
        step(af.asarray([4], device=device))
        af.synchronize(device)
    assert total.item() == 9 and len(runs) == 1


READS = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x if x.any() else -x,
    "mask": lambda x: x[x > 0],
    "DLPack": lambda x: af.asarray(np.from_dlpack(x * 2)),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_on_the_host_raises_in_the_first_call_alone(read):
    step = af.jit(lambda x, reads: read(x) if reads else x + 0)
    with pytest.raises(af.CaptureError, match="reads a tensor on the host"):
        step(af.ones(2), True)
    step(af.ones(2), False)
    for values in ([1.0, 2.0], [0.0, 0.0], [-1.0, 3.0]):
        assert step(af.asarray(values), True).tolist() == read(af.asarray(values)).tolist()


HOST_OPS = {
    "fft": lambda x: af.fft.irfft(af.fft.rfft(x * 2) * af.fft.rfftfreq(2, device=x.device), n=2),
    "solve": lambda x: af.linalg.solve(x + 1, x[0]) * 2,
    "eig": lambda x: af.linalg.eig(x).eigenvalues,
    "svd": lambda x: af.linalg.svd(x).S + af.linalg.matrix_norm(x, ord="nuc"),
    "pinv": lambda x: af.linalg.pinv(x, rtol=abs(x[0, 0]) / 100) * af.linalg.matrix_rank(x),
    "gradient": af.grad(lambda x: af.linalg.det(x) + af.linalg.inv(x).sum()),
}


@pytest.mark.parametrize("function", HOST_OPS.values(), ids=HOST_OPS)
def test_ops_on_the_host_are_replayed(function, device):
    step, runs = counted(function)
    for values in ([[2.0, 1], [1, 3]], [[1.0, -2], [2, 1]], [[0.5, 0], [4, 1]]):
        x = af.asarray(values, device=device)
        assert_same_bits(step(x), function(x))
    assert len(runs) == 1


def test_an_error_on_the_host_is_raised_in_a_replay():
    step, runs = counted(af.linalg.inv)
    step(af.eye(2))
    with pytest.raises(af.LinAlgError, match="inv: a matrix is singular"):
        step(af.ones((2, 2)))
    assert len(runs) == 1


def test_intermediates_share_a_few_buffers():
    def function(x):
        for _ in range(30):
            x = af.tanh(x)[::-1] + 1
        return x

    step, x = af.jit(function), af.ones(1 << 18)
    gc.collect()
    before = af.memory.info().allocated
    for _ in range(3):
        assert_same_bits(step(x), function(x))
    assert af.memory.info().allocated - before <= 3 * x.nbytes


def test_inside_other_transformations():
    inner = af.jit(lambda x: x * x)
    outer, x = af.jit(lambda x: af.grad(lambda y: inner(y).sum())(x) + af.fuse(inner)(x)), af.full(2, 3.0)
    assert [outer(x).tolist() for _ in range(3)] == [[15, 15]] * 3
    assert [each.name for each in af.explain(inner, x)] == ["map_multiply"]


def test_a_frozen_record_counts_by_its_fields_and_the_identity_of_its_tensors():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: af.Tensor
        scale: int

    step, runs = counted(lambda batch: batch.x * batch.scale)
    one, two = af.ones(2), af.full(2, 2.0)
    batches = Batch(one, 3), Batch(two, 3), Batch(one, 5), Batch(two, 3)
    assert [step(each).tolist() for each in batches] == [[3, 3], [6, 6], [5, 5], [6, 6]]
    assert len(runs) == 3


def test_numpy_scalars_count_as_python_numbers_do():
    step, runs = counted(lambda x, scale: (x * scale, np.int64(7)))
    results = [step(af.ones(()), np.float32(each)) for each in (0.0, -0.0, np.nan, np.nan)]
    assert [str(x.item()) for x, _ in results] == ["0.0", "-0.0", "nan", "nan"]
    assert len(runs) == 3 and results[-1][1] == 7


def test_containers_keep_their_types_and_are_the_callers_own():
    step = af.jit(lambda named: (collections.OrderedDict(y=named["x"] + named["missing"]), []))
    for _ in range(3):
        named, notes = step(collections.defaultdict(int, x=af.ones(1)))
        assert type(named) is collections.OrderedDict and named["y"].tolist() == [1] and notes == []
        notes.append("mine")


def test_the_variables_of_a_partial_function_are_seen():
    scale = 2
    step = af.jit(functools.partial(lambda x, offset: x * scale + offset, offset=1))
    first = step(af.ones(())).item()
    scale = 3
    assert (first, step(af.ones(())).item()) == (3, 4)


@pytest.mark.parametrize("where", ["argument", "inside", "closed over"])
def test_a_view_that_begins_between_the_elements_of_its_format(where):
    data = np.arange(24, dtype=np.uint8)
    whole = af.asarray(data)
    kept = whole[1:9].view(af.int32)
    find = {"argument": lambda x: x, "inside": lambda x: x[1:9].view(af.int32), "closed over": lambda x: kept}
    step = af.jit(lambda x: find[where](x) + 0)
    for start in (0, 1, 1, 2, 0, 1) if where == "argument" else (1, 1, 1):
        given = whole[start : start + 8].view(af.int32) if where == "argument" else whole
        assert step(given).tolist() == data[start : start + 8].view(np.int32).tolist()


def test_gradients_flow_through_a_write_to_an_argument():
    @af.jit
    def double(y):
        y *= 2

    x = af.ones(2, requires_grad=True)
    for count in range(1, 4):
        y = x + 0
        double(y)
        y.sum().backward()
        assert (y.tolist(), x.grad.tolist()) == ([2, 2], [2 * count] * 2)


def test_and_through_one_to_a_tensor_that_is_closed_over():
    x, total = af.ones(2, requires_grad=True), af.zeros(2)

    @af.jit
    def add():
        total[...] = total + x * 3

    for count in range(1, 4):
        total[...] = x + 0
        add()
        total.sum().backward()
        assert (total.tolist(), x.grad.tolist()) == ([4, 4], [4 * count] * 2)


def test_slices_of_a_tensor_that_is_closed_over_share_a_capture(device):
    data = af.arange(40.0, device=device)
    step, runs = counted(lambda x, y: x * y + data[:4])
    for first, second in ((0, 4), (8, 8), (20, 12)):
        expected = [(first + n) * (second + n) + n for n in range(4)]
        assert step(data[first : first + 4], data[second : second + 4]).tolist() == expected
    assert len(runs) == 1


def test_the_planes_of_a_block_argument_follow_it():
    step, runs = counted(lambda x: x.scales.astype("f32") * x.codes[:1].astype("f32"))
    assert [step(af.full(32, each).astype("mxfp4")).item() for each in (4.0, 6.0, 48.0)] == [4, 6, 48]
    assert len(runs) == 1


def test_results_that_exist_are_the_same_objects():
    kept = af.ones(2)

    def function(x):
        y = x + 1
        return x, kept, y, y

    step, runs = counted(function)
    for x in (af.ones(2), af.zeros(2)):
        results = step(x)
        assert results[0] is x and results[1] is kept and results[2] is results[3]
    assert len(runs) == 1


def test_captures_that_are_of_no_use_become_rare(monkeypatch):
    made = []
    captured = jit_function.captured
    monkeypatch.setattr(jit_function, "captured", lambda *a, **k: made.append(None) or captured(*a, **k))
    step = af.jit(lambda x, number: x * number)
    assert [step(af.ones(()), each).item() for each in range(1000)] == list(range(1000))
    assert 16 <= len(made) <= 20


def test_a_python_number_keeps_its_precision_in_a_fused_gradient():
    x = af.asarray([1.1, 2.3], dtype="float64")
    gradient = af.jit(af.grad(lambda x: af.sin(x * (8 / 3)).sum()))
    for _ in range(2):
        np.testing.assert_allclose(gradient(x).numpy(), np.cos(x.numpy() * (8 / 3)) * (8 / 3), rtol=1e-15)


def test_a_capture_outlives_the_caches_of_specs():
    function, runs = counted(lambda x: x + 1)
    for _ in range(2):
        assert function(af.ones(7)).tolist() == [2] * 7
        views.spec_for.cache_clear()
        views.dense_spec.cache_clear()
    assert len(runs) == 1
