"""The examples run, and show what they set out to."""

import runpy
from pathlib import Path

import pytest

import anyfloat as af

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_softmax_overflows_in_float16_unless_it_is_shifted(capsys):
    runpy.run_path(str(EXAMPLES / "softmax_sweep.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    naive, shifted = (line.split()[1] for line in lines if line.startswith("float16"))
    assert naive == "inf" and float(shifted) < 0.01


def test_power_iteration(command):
    half, block = command.rows(
        f"{EXAMPLES / 'power_iteration.py'}:leading_eigenvector", "--formats", "f16,mxfp4"
    )
    assert 0 < half["error"] < 2**-11 < block["error"] < 0.25


def test_refinement_from_float16_stops_at_a_large_condition_number(capsys, monkeypatch, tmp_path):
    plot = tmp_path / "refinement.png"
    monkeypatch.setattr("sys.argv", ["", "--size", "24", "--plot", str(plot)])
    runpy.run_path(str(EXAMPLES / "iterative_refinement.py"), run_name="__main__")
    *lines, _ = capsys.readouterr().out.splitlines()
    converges = {float(line.split()[3].rstrip(":")): line.endswith("steps") for line in lines}
    assert all(converges[each] for each in (10, 100, 1000)) and not converges[1e6]
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_harmonic_sums_stand_still_where_higham_and_pranesh_found(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "--terms", "2100000"])
    runpy.run_path(str(EXAMPLES / "harmonic_sum.py"), run_name="__main__")
    _, *lines = capsys.readouterr().out.splitlines()
    published = [("5.0625,", "65"), ("7.0859,", "513"), ("15.404,", "2,097,152")]
    assert [(line.split()[3], line.split()[-1]) for line in lines[::2]] == published
    for line, tolerance in zip(lines[1::2], (3, 1, 0.01), strict=True):
        assert float(line.split()[-1]) == pytest.approx(15.1347, abs=tolerance)


def test_the_coupled_cluster_residual_is_numpys(capsys):
    runpy.run_path(str(EXAMPLES / "coupled_cluster.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-14


def test_the_amplitude_of_a_circuit_is_numpys_in_both_precisions(capsys):
    runpy.run_path(str(EXAMPLES / "quantum_circuit.py"), run_name="__main__")
    single, double, plan, *_ = capsys.readouterr().out.splitlines()
    assert float(double.split()[-1]) < 1e-13 < float(single.split()[-1]) < 1e-5
    assert plan.startswith("EinsumPlan: path")


@pytest.mark.slow
def test_the_cases_to_bench_have_each_pair_of_formats_in_both_forms(command):
    rows = command.bench(EXAMPLES / "contractions.yaml")
    pairs = [("float16", "float32"), ("bfloat16", "float32"), ("float64", "float32")]
    pairs += [
        ("float32", "float16"),
        ("float32", "bfloat16"),
        ("complex64", "float32"),
        ("complex128", "float64"),
    ]
    found = {(row["dtype"][0], row["compute"], bool(row["beta"])) for row in rows}
    assert found >= {(*pair, has_beta) for pair in pairs for has_beta in (False, True)}
    assert all(row["within_bound"] for row in rows)


@pytest.mark.slow
def test_shallow_water_needs_float32_for_its_state_and_not_for_its_tendencies():
    path = EXAMPLES / "shallow_water.py"
    simulate = runpy.run_path(str(path))["simulate"]
    mix = af.sweep(simulate, 100, formats="float32,f16", max_error=5e-4).mix
    lines = path.read_text().splitlines()
    bits = {
        lines[int(site.rpartition(":")[2]) - 1].strip()[:6]: each.bits for site, each in mix.formats.items()
    }
    assert mix.verified and bits["h = h "] == 32
    assert bits["du = -"] == bits["dv = -"] == bits["dh = -"] == 16
