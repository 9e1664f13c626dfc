"""Plans, their workspace, the search by measuring, and the log."""

import logging
import re

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime.plans import listening
from tests.support.processes import run_python


def launches(function):
    heard = []
    with listening(lambda plan, views, _: heard.append(plan)):
        function()
    return heard


def test_a_plan_shows_what_it_runs(device):
    a, b, c = (af.ones(shape, device=device) for shape in ((30, 200), (200, 40), (40, 50)))
    plan = af.plan_einsum("ij,jk,kl->il", a, b, c.astype("complex64"), alpha=2)
    assert plan.path == [(0, 1), (0, 1)]
    assert [step.flops for step in plan.steps] == [
        2 * 30 * 200 * 40,
        4 * 30 * 40 * 50,
    ] and plan.flops == 720_000
    assert plan.workspace >= 30 * 40 * 4
    ran = [kernel.name for kernel in af.explain(plan, a, b, c.astype("complex64"))]
    assert ran == " + ".join(step.kernel for step in plan.steps).split(" + ")
    assert plan.kernel in repr(plan) and "720,000 flops" in repr(plan)
    assert plan(a, b.T.copy().T, c.astype("complex64"))[0, 0].item() == 16_000
    with pytest.raises(ValueError, match=r"the plan is for .*complex64\[40, 50\].*, and got"):
        plan(a, b, c)
    with pytest.raises(ValueError, match="give dtype to plan_einsum"):
        plan(a, b, c, dtype="f16")


@pytest.mark.parametrize("limit", [0, 1 << 16, 1 << 24])
def test_the_workspace_limit_is_kept(limit):
    a = af.ones((300, 300), "f16")
    plan = af.plan_einsum("ij,jk->ik", a, a, workspace_limit=limit)
    (ran,) = launches(lambda: plan(a, a))
    assert plan.workspace == sum(ran.schedule(a.device._driver.target).workspace_bytes) <= limit
    assert (plan.workspace > 0) == (limit == 1 << 24) and (plan(a, a) == 300).all()


def test_a_limit_changes_the_path_or_refuses_it():
    shapes, spec = [(40, 2), (2, 50), (50, 3), (3, 60)], "ab,bc,cd,de->ae"
    operands = [af.ones(shape) for shape in shapes]
    assert af.plan_einsum(spec, *operands, workspace_limit=1000).workspace <= 1000
    with pytest.raises(
        MemoryError, match=r"needs 8,480 bytes .* from ab,bc->ac, and workspace_limit is 1,000"
    ):
        af.plan_einsum(spec, *operands, workspace_limit=1000, optimize=False)


def test_an_intermediate_that_cannot_fit_is_refused_before_any_work(device):
    x, small = af.broadcast_to(af.ones(1, device=device), 1 << 22), af.ones(3, device=device)

    def call():
        with pytest.raises(MemoryError, match=r"einsum: the path needs .* bytes for intermediates"):
            af.einsum(
                "k,k,i,j,ij->",
                small,
                small,
                x,
                x,
                af.broadcast_to(x, (1 << 22,) * 2),
                optimize=[(0, 1), (0, 1), (0, 1, 2)],
            )

    assert launches(call) == []


@pytest.mark.parametrize(
    "spec", ["ab,bc->ac", "akbl,lckd->abcd", "abk,kc->cba", "akl,lkb->ab", "ak,k->a", "ka,kb->"]
)
@pytest.mark.parametrize("format", ["f16", "complex128"])
def test_two_operands_need_little_workspace_at_any_size(spec, format):
    """The operands are views of one number, with the strides of tensors of gigabytes."""
    from anyfloat.core.tensor import view_of
    from anyfloat.layout import dense

    terms, one = spec.partition("->")[0].split(","), af.ones(1, format)
    side = round(2 ** (28 / max(map(len, terms))))
    operands = [
        view_of(one.dtype, dense([side] * len(term)), one.device, one._storages, one._fields)
        for term in terms
    ]
    assert af.plan_einsum(spec, *operands).workspace <= 48 << 20


def test_measuring_changes_nothing_and_is_remembered(device, tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    arrays = [
        generator.integers(-3, 4, shape).astype(np.float32) for shape in ((20, 9, 24), (9, 30), (24, 30, 20))
    ]
    a, b, c = (af.asarray(each, device=device, copy=True) for each in arrays)
    monkeypatch.setenv("ANYFLOAT_CACHE_DIR", str(tmp_path))

    def make():
        plans.append(af.plan_einsum("akb,kc->bca", a, b, beta=2, out=c, search="measure"))

    plans = []
    assert launches(make) and not launches(make) and c.tolist() == arrays[2].tolist()
    (step,) = plans[1].steps
    assert (
        len(step.seconds) > 1
        and step.method == min(step.seconds, key=step.seconds.get)
        and plans[0].steps == plans[1].steps
    )
    assert plans[1](a, b) is c
    assert c.tolist() == (np.einsum("akb,kc->bca", *arrays[:2]) + 2 * arrays[2]).tolist()


def test_a_traced_update_is_applied_once(device, caplog):
    a, c = af.ones((2, 3, 4), device=device), af.ones((2, 2), device=device)
    with caplog.at_level(logging.DEBUG, "anyfloat"):
        assert len(launches(lambda: af.einsum("ikl,jkl->ij", a, a, alpha=2, beta=3, out=c))) == 1
        a[0] @ a[0].T
    assert c.tolist() == [[27, 27]] * 2
    lines = [f"{each.name} {each.getMessage()}" for each in caplog.records if each.name != "anyfloat"]
    patterns = [
        rf"anyfloat.api einsum\('ikl,jkl->ij', float32\[2, 3, 4\] on {device}, .*alpha=2, beta=3",
        r"anyfloat.choice einsum ikl,jkl->ij: \w+ \(\w+\), since the operands are plain matrices",
        r"anyfloat.performance einsum ikl,jkl->ij: \w+, [\d.]+ ms, [\d.]+ GFLOP/s, [\d.]+ GB/s",
        r"anyfloat.api matmul\(",
        "anyfloat.choice matmul",
        "anyfloat.performance matmul",
    ]
    assert [bool(re.match(*each)) for each in zip(patterns, lines, strict=True)] == [True] * 6, lines


def test_the_variable_prints_the_traces_that_it_names():
    program = (
        "import logging, sys; logging.getLogger('anyfloat').handlers[0].setStream(sys.stdout)\n"
        "x = af.ones((20, 20, 20)); af.einsum('akl,lkb->ab', x, x)"
    )
    (line,) = run_python(program, ANYFLOAT_LOG="choice").splitlines()
    assert re.match(
        r"anyfloat.choice: einsum akl,lkb->ab: .* it costs least; by the model: .* reduction \d", line
    )


def test_a_plan_counts_copies_and_names_what_runs():
    x = af.ones((64, 64))
    assert (
        af.plan_einsum("ij,jk", x, x, compute="mxfp8", dtype="mxfp4").workspace >= 2 * 64 * 66 + 4 * 64 * 64
    )
    with pytest.raises(MemoryError, match="block formats' copies"):
        af.plan_einsum("ij,jk", x, x, compute="mxfp8", workspace_limit=0)
    plan = af.plan_einsum("ij->ji", x, dtype="e3m2")
    assert [each.name for each in af.explain(plan, x)] == [plan.kernel]
    assert len(launches(lambda: af.einsum("ij,j->ij", x, x[0].copy(), out=x))) == 2
