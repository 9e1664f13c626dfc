"""Ctrl-C at any moment raises `KeyboardInterrupt`, and leaves the library whole."""

import sys

import pytest

import anyfloat as af
from anyfloat.runtime.plans import listening
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")

#: `interrupted(work, delay)` calls `work` until an interrupt ends that. One that was dropped shows on stderr.
TIMER = """
    import itertools, random, signal, time
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    random.seed(0)

    def interrupted(work, delay):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                work()
            for _ in range(500):  # a signal that another thread took does not end a sleep
                time.sleep(0.01)
        except KeyboardInterrupt:
            return True
        return False
"""


@pytest.mark.slow
def test_interrupts_of_compilation_neither_crash_nor_get_lost(device, tmp_path, whole_grid, pytestconfig):
    count = 5000 if whole_grid else 300
    program = f"""
    if {pytestconfig.getoption("emulate")}:
        from tests import emulation
        emulation.install()
    formats = itertools.cycle(
        af.FloatFormat(exponent, mantissa, bias=bias)
        for bias in range(1, 15) for exponent in range(4, 7) for mantissa in range(1, 11)
    )
    source = af.asarray(np.float32([0.5, 1, 2, 3]), device={device!r})
    ops = [af.exp, af.sum, af.sort, af.cumsum, af.abs, af.max, af.sqrt, af.tanh, af.mean, af.square]
    ops += [lambda x: x @ x, lambda x: x + x, af.jit(lambda x: x * 3), af.grad(lambda x: (x * x).sum())]

    def first_call():
        random.choice(ops)(source.astype(next(formats)))

    answered = sum(interrupted(first_call, random.uniform(0.0005, 0.012)) for _ in range({count}))
    print(answered, af.grad(lambda x: (x * x).sum())(source.astype("e6m9")).tolist())
    """
    printed = run_python(TIMER + program, timeout=1200, ANYFLOAT_CACHE_DIR=tmp_path)
    assert printed == f"{count} [1.0, 2.0, 4.0, 6.0]"


@pytest.mark.slow
def test_a_process_ends_cleanly_while_an_interrupted_compilation_goes_on(tmp_path):
    program = """
    def long(x):
        for _ in range(30):
            x = af.sin(x)
        return x

    x = af.ones(4)
    print(interrupted(lambda: af.fuse(long)(x), 0.3))
    """
    assert run_python(TIMER + program, ANYFLOAT_CACHE_DIR=tmp_path) == "True"


@pytest.mark.slow
@pytest.mark.parametrize(
    "setup",
    [
        "af.memory.set_cache_limit(0); size = 1 << 15",
        "af.memory.set_cache_limit(1 << 20); size = 1 << 16",
        "size = 1 << 13",
    ],
)
def test_no_interrupt_is_lost_while_memory_goes_back_to_the_system(setup):
    program = f"""
    {setup}
    print(sum(interrupted(lambda: [af.empty(size) for _ in range(100)], 0.002) for _ in range(300)))
    """
    assert run_python(TIMER + program) == "300"


@pytest.mark.slow
def test_no_interrupt_is_lost_in_training_or_in_a_capture():
    program = """
    model, x = af.nn.Linear(2, 2), af.ones(2)
    optimizer = af.optim.SGD(model.parameters(), lr=0)

    def step():
        optimizer.zero_grad()
        af.checkpoint(model, x).sum().backward()
        optimizer.step()

    step()
    answered = sum(interrupted(lambda: af.jit(step)(), random.uniform(0.001, 0.004)) for _ in range(300))
    step()
    print(answered, model.weight.grad.tolist())
    """
    assert run_python(TIMER + program) == "300 [[1.0, 1.0], [1.0, 1.0]]"


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["ik,kj->ij", "iak,kbaj->jib"])
def test_an_interrupt_ends_a_contraction_of_minutes(spec):
    """The operands overlap themselves, so they take little memory.

    Were it not answered, it would time out.
    """
    program = f"""
    import signal
    sizes = dict(i=2000, j=2000, a=60, b=3, k=5000 if "a" in {spec!r} else 1_000_000)
    terms = {spec!r}.partition("->")[0].split(",")
    shapes = [[sizes[each] for each in term] for term in terms]
    strided = np.lib.stride_tricks.as_strided
    arrays = [strided(np.ones(sum(each), "f4"), each, [4] * len(each)) for each in shapes]
    plan = af.plan_einsum({spec!r}, *arrays)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        plan(*arrays)
    except KeyboardInterrupt:
        print(af.ones(1 << 20).sum().item())
    """
    assert run_python(program) == "1048576.0"


@pytest.mark.parametrize("size", [4, 20_000])
def test_no_interrupt_is_lost_among_small_ops(size):
    """One that is answered inside a finalizer would be printed and dropped."""
    program = f"""
    import signal
    x = af.ones({size})
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    answered = 0
    for _ in range(200):
        x + x + x
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            for _ in range(100_000):
                x + x + x
        except KeyboardInterrupt:
            answered += 1
    print(answered)
    """
    assert run_python(program) == "200"


def test_backward_notices_a_write_that_was_interrupted():
    def interrupt(*launch):
        raise KeyboardInterrupt

    weight, x = af.ones(2, requires_grad=True), af.ones(2)
    loss = (weight * x).sum()
    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        x += 1
    with pytest.raises(af.Error, match="changed in place"):
        loss.backward()


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "with af.no_grad(): model(x)",
        "with af.autocast('e2m1'), af.no_grad(): model(x)",
        "af.no_grad()(model)(x)",
        "af.checkpoint(model, x).sum().backward()",
        "af.jit(lambda: (model(x).sum().backward(), optimizer.step()))()",
        "af.explain(model, x)",
    ],
)
def test_no_setting_outlasts_an_interrupt(work):
    """A notebook keeps the last exception, and with it all the frames that it passed."""
    program = f"""
    model, x = af.nn.Sequential(af.nn.Linear(1, 1), af.nn.Tanh()), af.full(1, 0.75)
    optimizer = af.optim.SGD(model.parameters(), lr=0)

    def work():
        {work}

    work()
    faults = 0
    for _ in range(800):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 1e-3))
            while True:
                work()
        except KeyboardInterrupt as error:
            kept = error
        faults += af.grad(lambda w: w @ x)(x).tolist() != [0.75] or not model(x).requires_grad
        model(x).sum().backward()
    print(faults)
    """
    assert run_python(TIMER + program) == "0"
