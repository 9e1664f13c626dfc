"""`anyfloat bench`: its options, its files, its complaints, and that its check can fail."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyfloat as af
from anyfloat.cli.bench import checking, running

PRODUCT = ("ij,jk->ik", "--sizes", "i=12,j=20,k=8")


@pytest.fixture
def spoil(monkeypatch):
    """Makes the command's `einsum` call a function after its work."""

    def install(fault):
        def spoiled(spec, *operands, **keywords):
            af.einsum(spec, *operands, **keywords)
            fault(keywords["out"], *operands)

        monkeypatch.setattr(running, "einsum", spoiled)

    return install


def test_a_row_has_the_error_and_the_speed(command, spoil):
    seen = []
    spoil(lambda *tensors: seen.append(tensors))
    (row,) = command.bench(*PRODUCT, "--dtype", "f16,f32", "--out-dtype", "f16")
    out, a, b = (each.numpy().astype(np.float64) for each in seen[-1])
    assert row["error"] == pytest.approx(np.linalg.norm(out - a @ b) / np.linalg.norm(a @ b))
    assert (row["dtype"], row["accumulate"], row["out_dtype"]) == (
        ["float16", "float32"],
        "float32",
        "float16",
    )
    assert (row["flops"], row["bytes"]) == (2 * 12 * 20 * 8, 2 * 12 * 20 + 4 * 20 * 8 + 2 * 12 * 8)
    assert row["gflops"] * row["seconds"] == pytest.approx(row["flops"] / 1e9)
    assert row["gbps"] * row["seconds"] == pytest.approx(row["bytes"] / 1e9)
    assert row["within_bound"] and row["checked"] == row["elements"] == 96 and row["kernel"]


def test_the_table(command):
    printed = command.output("bench", *PRODUCT, "--dtype", "complex[bf16]", "--beta", "1+2i")
    heading, _, first, *_ = printed.out.splitlines()
    assert heading.split() == ["case", "kernel", "error", "bound", "time", "GFLOP/s", "GB/s"]
    assert first.startswith("ij,jk->ik") and " ok " in first and printed.err == ""
    assert "i=12 j=20 k=8" in printed.out and "beta=1+2j" in printed.out
    assert af.dtype("complex[bf16]").name in printed.out


@pytest.mark.parametrize(
    "line",
    [
        "ij,jk --sizes i=12,j=20,k=8",
        "ij,jk --sizes i=12 j=20 k=8",
        "ij,jk --sizes 'i=12; j = 20;k:8'",
        "ij,jk --sizes 8,i=12 --sizes j=20",
        "--sizes i=12 j=20 8 'ij, jk -> ik'",
    ],
)
def test_ways_to_give_sizes(command, line):
    (row,) = command.bench(*shlex.split(line))
    assert (row["spec"], row["sizes"]) == ("ij,jk->ik", {"i": 12, "j": 20, "k": 8})


@pytest.mark.parametrize(
    ("line", "result", "largest_error"),
    [
        ("ij,jk --dtype f32 --compute e4m3 --alpha -1e-3 --beta 3", "float32", 1e-6),
        ("ij,jk --dtype complex64,f16 --compute bf16 --alpha -1+2j --beta 0.5j", "complex64", 1e-6),
        ("ij,jk --dtype f16 --alpha 1e6", "float16", None),
        ("ij,jk --dtype e4m3 --alpha 1000", "float8_e4m3fn", 1),
        ("ij,jk --dtype mxfp4,f32 --compute mxfp8", "float32", 1e-6),
        ("ij,jk --accumulate bf16", "float32", 0.05),
        ("ij,jk --dtype int8 --out-dtype int32 --alpha 2 --beta -1", "int32", 0),
        ("ij,jk --dtype int8", "int8", 2),
        ("ij,jk --compute int8", "float32", 0),
        ("ab->ba --dtype bool --accumulate f32", "bool", 0),
        ("abc->cab --dtype bf16", "bfloat16", 0),
        ("aab->b --beta 2", "float32", 1e-6),
        ("ab,ab->", "float32", 1e-5),
        ("ij,jk,kl->il --workspace-limit 1MiB", "float32", 1e-6),
    ],
)
def test_formats_and_forms(command, device, line, result, largest_error):
    (row,) = command.bench(*line.split(), "--sizes", "32", "--device", device)
    assert row["within_bound"] and row["out_dtype"] == result
    assert row["error"] is None if largest_error is None else row["error"] <= largest_error


def test_the_seed_decides_the_operands(command):
    first, again, other = (command.bench(*PRODUCT, "--seed", seed)[0]["error"] for seed in (5, 5, 6))
    assert first == again != other


def test_the_plan_and_the_threads_are_those_that_were_asked_for(command, monkeypatch):
    before, seen = af.get_num_threads(), []

    def planned(*arguments, **keywords):
        plan = af.plan_einsum(*arguments, **keywords)
        seen.append((keywords["search"], keywords["workspace_limit"], af.get_num_threads()))
        return plan

    monkeypatch.setattr(running, "plan_einsum", planned)
    monkeypatch.setattr(running, "einsum", None)
    command.bench(*PRODUCT, "--search", "measure", "--workspace-limit", "1.5 kB", "--threads", before + 1)
    assert seen == [("measure", 1500, before + 1)] and af.get_num_threads() == before


@pytest.mark.parametrize(("share", "is_inside"), [(0.8, True), (1.2, False), (-1.2, False), (np.nan, False)])
def test_the_bound_is_where_it_is_said_to_be(command, spoil, share, is_inside):
    def fault(out, a, b):
        a, b = a.numpy()[3].astype(np.float64), b.numpy()[:, 5]
        out[3, 5] = float(a @ b + share * (20 + 4) * 2**-23 * (abs(a) @ abs(b)))

    spoil(fault)
    if is_inside:
        assert command.bench(*PRODUCT)[0]["within_bound"]
        return
    printed = command.failed("bench", *PRODUCT, "--json")
    (row,) = json.loads(printed.out, parse_constant=pytest.fail)["rows"]
    assert (row["within_bound"], row["outside"]) == (False, 1)
    assert printed.err == "anyfloat: bench: ij,jk->ik: 1 of 96 elements are out of bounds\n"


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        ("ij,jk --compute bf16", {"compute": None}),
        ("ij,jk --beta 0.01", {"beta": 0}),
        ("ij,jk --beta 0.5j", {"beta": -0.5j}),
        ("ij,jk --dtype f64", {"compute": "f32"}),
        ("ij,jk --dtype f16", {"accumulate": "f16"}),
        ("ij,jk --dtype int8", {"alpha": 2}),
        ("ij,jk --compute int8", {"alpha": 2}),
        ("ab->ba --dtype bool", {"out": None}),
        ("ab->ba", {"out": None}),
        ("ij,jk,kl,lm->im", {"alpha": 0.5}),
    ],
)
def test_a_result_of_other_settings_is_out_of_bounds(command, monkeypatch, line, changes):
    monkeypatch.setattr(running, "einsum", lambda *given, **keywords: af.einsum(*given, **keywords | changes))
    assert " OUT " in command.failed("bench", *line.split(), "--sizes", 64).out


def test_a_large_case_is_checked_on_a_slice(command, monkeypatch, spoil):
    monkeypatch.setattr(checking, "_MOST_FLOPS", 40_000)
    arguments = ("ij,jk->ki", "--sizes", "i=70,j=20,k=90", "--beta", 2)
    (row,) = command.bench(*arguments)
    assert row["within_bound"] and 250 < row["checked"] <= 1000 and row["elements"] == 6300
    spoil(lambda out, *_: out.__setitem__((-1, -1), 100))
    assert " OUT* " in command.failed("bench", *arguments).out


def test_a_file_takes_its_defaults_from_the_command_line(command):
    Path("cases.yaml").write_text(
        "- spec: ij,jk->ik\n"
        "  sizes: {i: 12, k: 8}\n"
        "  dtype: [f16, f32]\n"
        "  out_dtype: f16\n"
        "  alpha: 1\n"
        "- {spec: ab->ba, sizes: 5 b=3, beta: 1e-2}\n"
        "- {spec: jn->j}\n"
    )
    rows = command.bench("cases.yaml", "--sizes", "4,j=20,a=9", "--dtype", "f64", "--alpha", 2)
    assert [(row["sizes"], row["out_dtype"], row["alpha"], row["beta"]) for row in rows] == [
        ({"i": 12, "j": 20, "k": 8}, "float16", 1, 0),
        ({"a": 5, "b": 3}, "float64", 2, 0.01),
        ({"j": 20, "n": 4}, "float64", 2, 0),
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_whose_cases_share_keys(command, encoding):
    text = (
        "# Größe\r\n- &first {spec: ij->ji, sizes: 3, out-dtype: f16}\r\n- {<<: *first, out_dtype: f64}\r\n"
    )
    Path("cases.yaml").write_bytes(text.encode(encoding))
    assert [row["out_dtype"] for row in command.bench("cases.yaml")] == ["float16", "float64"]


def test_a_case_that_cannot_run_does_not_stop_the_rest(command):
    Path("cases.yaml").write_text("- {spec: 'ij,jk,kl', workspace-limit: 0}\n- {spec: 'ij,jk'}")
    printed = command.failed("bench", "cases.yaml", "--sizes", 32)
    assert "FAILED" in printed.out and " ok " in printed.out
    assert "case 1 (ij,jk,kl->il): " in printed.err and "workspace_limit" in printed.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sizes 4", "give a spec"),
        ("ij,jk", "--sizes: there is no size for i, j, k"),
        ("ij,jk --sizes 4,z=3", "--sizes: the spec has no label 'z'"),
        ("ij,jk --sizes 4 5", "only one number"),
        ("ij,jk --sizes 4 i=2 i=3", "'i' is given twice"),
        ("ij,jk --sizes i=0", "got 'i=0'"),
        ("ij,jk --sizes i=2.5", "got 'i=2.5'"),
        ("ij,jk --sizes 100000000", "use smaller sizes"),
        ("ij,jk- --sizes 4", "in quotes"),
        ("...j,jk --sizes 4", "ellipsis"),
        ("ij,jk->iz --sizes 4", "'z' is in no operand"),
        ("i1,jk --sizes 4", "'1'"),
        ("ij,jk --sizes 4 --dtype f16,f16,f16", "one for each operand (2)"),
        ("ij,jk --sizes 4 --dtype f33", "--dtype: "),
        ("ij,jk --sizes 4 --dtype complex64 --out-dtype f32", "imaginary part"),
        ("ij,jk --sizes 4 --out-dtype mxfp4", "--out-dtype: "),
        ("ii,ik --sizes 4 --compute mxfp4", "--compute: "),
        ("ij,jk --sizes 4 --accumulate int8", "cannot add floats"),
        ("ij,jk --sizes 4 --alpha nan", "--alpha: expected a finite number"),
        ("ij,jk --sizes 4 --beta two", "--beta: expected a finite number"),
        ("ij,jk --sizes 4 --device abacus", "--device: there is no device"),
        ("ij,jk --sizes 4 --search best", "heuristic or measure"),
        ("ij,jk --sizes 4 --workspace-limit lots", "number of bytes"),
        ("ij,jk --sizes 4 --threads 0", "--threads: "),
        ("ij,jk --sizes 4 --threads 99999", "--threads: expected at most"),
        ("ij,jk --sizes 4 --seed -1", "--seed: "),
        ("absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_bad_options(command, line, message):
    assert message in command.complaint("bench", *line.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "expected a list of cases"),
        (b"spec: ij", "expected a list of cases"),
        (b"- spec: ij\n- [", "line 2: bad YAML"),
        (b"- spec: ij\n  sizes: 2\n  spec: ab\n", "line 3: the key 'spec' is repeated, after line 1"),
        (b"- {spec: ij, sizes: {i: 2, j: 3, 'i': 4}}", "the key 'i' is repeated"),
        (b"- {spec: ij, out-dtype: f16, out_dtype: f32}", "'out_dtype' is repeated, after line 1 gave it as"),
        (b"- {spec: ij, <<: {seed: 1, seed: 2}}", "the key 'seed' is repeated"),
        (b"- \x81\xff", "is not text"),
        (b"- !!python/tuple [1]", "bad YAML"),
        (b"- ij,jk", "case 1: expected keys"),
        (b"- sizes: 4", "case 1: it needs a spec"),
        (b"- spec: ij\n- {spec: ab, size: 4}", "case 2 (ab): unknown key 'size'"),
        (b"- {spec: ij,jk->ik}", "needs quotes"),
        (b"- {spec: ab, dtype: f33}", "case 1 (ab): dtype: "),
        (b"- {spec: ab, sizes: {a: -1}}", "case 1 (ab): sizes: "),
        (b"- {spec: ab, sizes: {c: 1}}", "sizes: the spec has no label 'c'"),
        (b"- {spec: ab, alpha: [1, 2]}", "alpha: expected text or a number"),
        (b"- {spec: ab, threads: yes}", "threads: expected text or a number"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(command, monkeypatch, text, message):
    monkeypatch.setattr(running, "plan_einsum", None)
    Path("cases.yaml").write_bytes(text)
    line = command.complaint("bench", "cases.yaml", "--sizes", 4)
    assert line.startswith("anyfloat: bench: cases.yaml") and message in line


def test_yaml_and_rich_are_imported_only_when_they_are_needed():
    code = "import sys, anyfloat.cli.bench.running; assert not {'yaml', 'rich'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
