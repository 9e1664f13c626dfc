"""One amplitude <bits|C|00...0> of a random quantum circuit, as a tensor network with integer labels.

python examples/quantum_circuit.py
"""

import itertools

import numpy as np

import anyfloat as af

QUBITS = 12
LAYERS = 4


def random_circuit(generator):
    """Layers of random unitaries on neighbouring qubits, laid like bricks: (gate, its first qubit)."""
    for layer in range(LAYERS):
        for qubit in range(layer % 2, QUBITS - 1, 2):
            unitary, _ = np.linalg.qr(generator.normal(size=(4, 4)) + 1j * generator.normal(size=(4, 4)))
            yield unitary.reshape(2, 2, 2, 2), qubit


def network(circuit, bits, dtype):
    """The arguments of `einsum`: each tensor, and then the labels of its wires. There are more than 52."""
    basis = af.eye(2, dtype=dtype)
    labels = itertools.count()
    wires = [next(labels) for _ in range(QUBITS)]
    arguments = [each for wire in wires for each in (basis[0], [wire])]
    for gate, qubit in circuit:
        leaving = [next(labels), next(labels)]
        arguments += [af.asarray(gate, dtype), leaving + wires[qubit : qubit + 2]]
        wires[qubit : qubit + 2] = leaving
    for bit, wire in zip(bits, wires, strict=True):
        arguments += [basis[bit], [wire]]
    return [*arguments, []]


def state_vector(circuit):
    """All amplitudes, gate by gate in NumPy."""
    state = np.zeros(2**QUBITS, complex)
    state[0] = 1
    for gate, qubit in circuit:
        state = gate.reshape(4, 4) @ state.reshape(2**qubit, 4, -1)
    return state.reshape((2,) * QUBITS)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    circuit = list(random_circuit(generator))
    bits = generator.integers(0, 2, QUBITS).tolist()
    expected = state_vector(circuit)[tuple(bits)]
    for dtype in (af.complex64, af.complex128):
        arguments = network(circuit, bits, dtype)
        plan = af.plan_einsum(*arguments)
        amplitude = plan(*arguments[:-1:2]).item()
        error = abs(amplitude - expected) / abs(expected)
        print(f"{dtype}: amplitude {amplitude:.8f}, relative error {error:.1e}")
        assert error < 100 * af.finfo(dtype).eps
    print(plan)
