"""quimb's tensor networks on tensors, against the same calls on NumPy arrays."""

import os
from functools import cache

import numpy as np
import pytest

import anyfloat as af

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # compiling quimb's NumPy kernels would take minutes
qtn = pytest.importorskip("quimb.tensor")

FORMATS = ["float32", "complex64", "complex32", "bfloat16"]


class Parts:
    """Seeded operands, as NumPy arrays of 64-bit parts or in a format."""

    def __init__(self, is_complex, format=None):
        self.dtype = "complex128" if is_complex else "float64"
        self.format = format

    def convert(self, array):
        return np.asarray(array) if self.format is None else af.asarray(array, dtype=self.format)

    def converted(self, network):
        network.apply_to_arrays(self.convert)
        return network

    def numbers(self, *shape):
        parts = np.random.default_rng(0).normal(size=(2, *shape))
        return parts[0] + 1j * parts[1] if self.dtype == "complex128" else parts[0]

    def tensor(self):
        return qtn.Tensor(self.convert(self.numbers(4, 3, 4)), ("a", "b", "c"))

    def positive(self):
        factor = self.numbers(4, 4)
        return qtn.Tensor(self.convert(factor @ factor.conj().T + 4 * np.eye(4)), ("a", "c"))

    def gate(self, size):
        return self.convert(np.eye(size) + self.numbers(size, size) / 4)

    def mps(self, seed=1):
        return self.converted(qtn.MPS_rand_state(4, 3, dtype=self.dtype, seed=seed))

    def mpo(self):
        return self.converted(qtn.MPO_rand_herm(4, 2, dtype=self.dtype, seed=2))

    def peps(self):
        state = qtn.PEPS.rand(3, 3, 2, dtype=self.dtype, seed=3)
        return self.converted(state.multiply_each(state.norm() ** (-1 / 9)))


def split(method, **options):
    return lambda parts: parts.tensor().split(["a", "b"], method=method, **options)


def compress(parts):
    state = parts.mps() + parts.mps(2) * 0.25
    state.compress(max_bond=2)
    assert state.max_bond() == 2
    return state


def circuit(kind, parts):
    made = kind(3, to_backend=parts.convert)
    made.h(0)
    made.cx(0, 1)
    made.rz(0.3, 1)
    made.u3(0.9, 0.2, 0.3, 2)
    made.fsim(0.4, 0.5, 0, 2)
    return made


def evolve(parts):
    hamiltonian = parts.converted(qtn.ham_1d_heis(4))
    evolution = qtn.TEBD(parts.mps(), hamiltonian, progbar=False, split_opts={"cutoff": 0.0})
    evolution.update_to(0.1, dt=0.1, order=2)
    return evolution.pt


CALLS = {
    **{f"split {each}": split(each) for each in ("svd", "svd:eig", "qr", "lq", "qr:cholesky", "lu")},
    "split polar": split("polar_right"),
    "split svd:rand": split("svd:rand", max_bond=4, num_iterations=0, seed=0),
    "split truncated": split("svd", max_bond=2, renorm=True),
    "split eigh": lambda parts: parts.positive().split(["a"], method="eigh"),
    "split cholesky": lambda parts: parts.positive().split(["a"], method="cholesky", shift=False),
    **{
        f"isometrize {each}": lambda parts, each=each: parts.tensor().isometrize(["a", "b"], method=each)
        for each in ("svd", "mgs", "exp", "cayley")
    },
    "fuse": lambda parts: parts.tensor().fuse({"x": ("c", "a")}),
    "contract": lambda parts: parts.mps().H @ parts.mps(),
    "simplify": lambda parts: (parts.mps().H & parts.mps()).full_simplify("ADCRS").contract(),
    "norm": lambda parts: (parts.mps() * 3).norm(),
    "canonicalize": lambda parts: parts.mps().canonicalize(2),
    "compress": compress,
    "compress by zipup": lambda parts: qtn.tensor_network_1d_compress(parts.mps(), 3, method="zipup"),
    "gate": lambda parts: parts.mps().gate(parts.gate(2), 1, contract=True),
    "gate with swaps": lambda parts: parts.mps().gate(parts.gate(4), (0, 2), contract="swap+split"),
    "expectation": lambda parts: parts.mps().local_expectation_canonical(parts.gate(4), (1, 2)),
    "apply": lambda parts: parts.mpo().apply(parts.mps(), compress=True),
    "boundary": lambda parts: parts.peps().make_norm().contract_boundary(max_bond=16),
}
COMPLEX_CALLS = {
    "amplitude": lambda parts: circuit(qtn.Circuit, parts).amplitude("110"),
    "circuit's expectation": lambda parts: circuit(qtn.Circuit, parts).local_expectation(parts.gate(2), 1),
    "circuit as an MPS": lambda parts: circuit(qtn.CircuitMPS, parts).psi,
    "evolution": evolve,
}


def dense(result):
    """A network's value, which no choice of gauge changes, and the arrays that it is made of."""
    if isinstance(result, qtn.Tensor):
        result = result.as_network()
    if isinstance(result, qtn.TensorNetwork):
        whole = result.contract(output_inds=sorted(result.outer_inds()))
        return whole.data, result.arrays
    return result, [result]


@cache
def expected(name, is_complex):
    return dense((CALLS | COMPLEX_CALLS)[name](Parts(is_complex)))[0]


@pytest.fixture
def no_arrays(monkeypatch):
    """NumPy cannot read a tensor."""
    monkeypatch.setattr(af.Tensor, "__array__", lambda *_, **__: pytest.fail("a tensor became an array"))


@pytest.mark.parametrize(
    ("name", "format"),
    [(name, format) for format in FORMATS for name in CALLS | (COMPLEX_CALLS if "complex" in format else {})],
)
def test_results_agree_and_keep_the_format(name, format, no_arrays):
    is_complex = "complex" in format
    result, arrays = dense((CALLS | COMPLEX_CALLS)[name](Parts(is_complex, format)))
    assert {(type(each), each.dtype) for each in arrays} == {(af.Tensor, af.dtype(format))}
    wanted = expected(name, is_complex)
    assert np.linalg.norm(result.tolist() - wanted) <= 20 * af.finfo(format).eps * np.linalg.norm(wanted)


def test_a_circuit_is_sampled():
    made = qtn.Circuit(2, to_backend=Parts(True, "complex32").convert)
    made.h(0)
    made.cx(0, 1)
    assert set(made.sample(20, seed=0)) == {"00", "11"}


def test_a_state_in_bfloat16_is_sampled():
    parts = Parts(False, "bfloat16")
    amplitudes = Parts(False).mps().to_dense().reshape(2, 2, 2, 2)
    for bits, probability in parts.mps().sample(5, seed=0):
        assert float(probability) == pytest.approx(amplitudes[tuple(bits)] ** 2, abs=0.01)


def fidelity(arrays, parts):
    state = qtn.MatrixProductState(arrays)
    state.gate_(parts.gate(4), (1, 2), contract="swap+split", cutoff=0.0)
    state.compress(max_bond=2, cutoff=0.0)
    return abs(state.H @ parts.mps(2)) ** 2


@pytest.mark.parametrize("format", FORMATS)
def test_gradients_pass_through_gate_and_compress(format, no_arrays):
    is_complex = "complex" in format
    plain = Parts(is_complex)
    parts = Parts(is_complex, format)
    arrays = plain.mps().arrays
    gradients = af.grad(lambda tensors: fidelity(tensors, parts))([parts.convert(each) for each in arrays])
    for site, gradient in enumerate(gradients):
        assert gradient.dtype is af.dtype(format)
        direction = np.array(gradient.tolist())
        size = np.linalg.norm(direction)
        ends = [
            fidelity(
                [each + step * direction / size if n == site else each for n, each in enumerate(arrays)],
                plain,
            )
            for step in (1e-6, -1e-6)
        ]
        assert (ends[0] - ends[1]) / 2e-6 == pytest.approx(size, rel=50 * af.finfo(format).eps)


@pytest.mark.parametrize("format", ["complex64", "complex32"])
def test_gradients_reach_the_angles_of_a_circuit(format, no_arrays):
    parts = Parts(True, format)

    def energy(angles):
        made = qtn.Circuit(2, to_backend=parts.convert)
        made.apply_gate("RY", params=angles[:1], qubits=[0], parametrize=True)
        made.cx(0, 1)
        made.apply_gate("RX", params=angles[1:], qubits=[1], parametrize=True)
        return made.local_expectation(parts.convert(np.diag([1.0, -1.0])), 1, simplify_sequence="").real

    angles = af.asarray([0.5, 1.0], dtype=af.finfo(format).dtype)
    value, gradient = af.value_and_grad(energy)(angles)
    bound = 10 * af.finfo(format).eps
    assert value.dtype is gradient.dtype is angles.dtype
    assert value.item() == pytest.approx(np.cos(0.5) * np.cos(1), abs=bound)
    assert gradient.tolist() == pytest.approx([-np.sin(0.5) * np.cos(1), -np.cos(0.5) * np.sin(1)], abs=bound)
