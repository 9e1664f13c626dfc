"""What only the WebGPU back end has."""

import os

import pytest

import anyfloat as af
from tests.support.processes import run_python

pytestmark = pytest.mark.only_on("webgpu")


def test_features_can_be_masked(gpu):
    program = """
        record = af.ones(1, device="webgpu").device._driver.capabilities
        source = af.explain(af.sum, af.arange(5000, device="webgpu"))[0].source
        print(record.float64, record.native_int64, "subgroup" in source, "joined(" in source, end=" ")
        print(record.largest_buffer)
    """
    printed = run_python(program, ANYFLOAT_WEBGPU_WITHOUT="int64, subgroups,limits")
    assert printed == f"False False False False {128 << 20}"
    with pytest.raises(AssertionError, match=r"ANYFLOAT_WEBGPU_WITHOUT lists any of .*'doubles'"):
        run_python(program, ANYFLOAT_WEBGPU_WITHOUT="doubles")


def test_adapters_are_counted_from_0(gpu):
    assert af.ones(1, device="webgpu:0").device is af.ones(1, device=gpu).device in af.devices()
    with pytest.raises(af.DeviceError, match=r"no device 'webgpu:99'; this machine has \d+ adapters"):
        af.ones(1, device="webgpu:99")


def test_ops_are_submitted_in_batches(gpu, monkeypatch):
    x = af.zeros(4, device=gpu) + 1
    af.synchronize()
    queue, submissions = x.device._driver.commands.device.queue, []
    monkeypatch.setattr(queue, "submit", lambda work, submit=queue.submit: submissions.append(submit(work)))
    for _ in range(40):
        x = x + 1
    assert not submissions
    af.synchronize()
    assert len(submissions) == 1 and x.tolist() == [41] * 4


def test_a_process_ends_cleanly_with_work_under_way(gpu):
    assert (
        run_python("x = af.ones((256, 256), device='webgpu'); ys = [x @ x for _ in range(70)]; print(1)")
        == "1"
    )


def test_an_interrupt_is_never_lost(gpu):
    printed = run_python("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits its neglect
        x = af.ones(4, device="webgpu")
        for wait in range(1, 21):
            timer = threading.Timer(wait / 500, signal.raise_signal, [signal.SIGINT])
            try:
                timer.start()
                for _ in range(20_000):
                    (x + 1).numpy()
                print("lost")
            except KeyboardInterrupt:
                timer.join()
        af.synchronize()
        print((x + 1).tolist())
    """)
    assert printed == "[2.0, 2.0, 2.0, 2.0]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(gpu):
    printed = run_python("""
        import os, warnings
        x = af.ones(3, device="webgpu")
        warnings.simplefilter("ignore")
        if not os.fork():
            try:
                x + x
            except af.DeviceError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print((x + x).tolist())
    """)
    assert printed.splitlines() == ["True", "[2.0, 2.0, 2.0]"]
