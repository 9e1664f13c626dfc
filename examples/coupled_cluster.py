"""The doubles residual of coupled-cluster theory (CCD) in spin orbitals, on random integrals.

python examples/coupled_cluster.py

The labels i, j, k and l run over occupied orbitals, and a, b, c and d over virtual ones.
"""

import numpy as np

import anyfloat as af

OCCUPIED = 6
VIRTUAL = 14


def residual(t, oovv, oooo, vvvv, ovvo, fock_oo, fock_vv):
    """Each term is added in place: with beta=1, `out` keeps what it has."""
    # The terms with two amplitudes are folded into intermediates, which start from an addend.
    holes = af.einsum("klcd,ijcd->klij", oovv, t, alpha=0.5, beta=1, addend=oooo)
    ring = af.einsum("klcd,jlbd->kbcj", oovv, t, alpha=0.5, beta=1, addend=ovvo)
    occupied = af.einsum("klcd,jlcd->kj", oovv, t, alpha=0.5, beta=1, addend=fock_oo)
    virtual = af.einsum("klcd,klbd->bc", oovv, t, alpha=-0.5, beta=1, addend=fock_vv)

    # P(ij) P(ab) doubles a term for each pair in which it is antisymmetric already.
    part = af.einsum("ikac,kbcj->ijab", t, ring)
    af.einsum("ijac,bc->ijab", t, virtual, alpha=0.5, beta=1, out=part)
    af.einsum("ikab,kj->ijab", t, occupied, alpha=-0.5, beta=1, out=part)

    r = af.einsum("abcd,ijcd->ijab", vvvv, t, alpha=0.5, beta=1, addend=oovv)
    af.einsum("klij,klab->ijab", holes, t, alpha=0.5, beta=1, out=r)
    for labels, sign in (("ijab", 1), ("jiab", -1), ("ijba", -1), ("jiba", 1)):
        af.einsum(f"{labels}->ijab", part, alpha=sign, beta=1, out=r)
    return r


def p_ij(x):
    return x - x.swapaxes(0, 1)


def p_ab(x):
    return x - x.swapaxes(2, 3)


def reference(t, oovv, oooo, vvvv, ovvo, fock_oo, fock_vv):
    """Term by term in NumPy, without intermediates."""

    def term(labels, *operands):
        return np.einsum(f"{labels}->ijab", *operands, optimize=True)

    return (
        oovv
        + p_ab(term("bc,ijac", fock_vv, t))
        - p_ij(term("kj,ikab", fock_oo, t))
        + term("klij,klab", oooo, t) / 2
        + term("abcd,ijcd", vvvv, t) / 2
        + p_ij(p_ab(term("kbcj,ikac", ovvo, t)))
        + term("klcd,ijcd,klab", oovv, t, t) / 4
        + p_ij(term("klcd,ikac,jlbd", oovv, t, t))
        - p_ij(term("klcd,ikab,jlcd", oovv, t, t)) / 2
        - p_ab(term("klcd,ijac,klbd", oovv, t, t)) / 2
    )


def inputs():
    normal = np.random.default_rng(0).normal
    o = OCCUPIED
    v = VIRTUAL
    shapes = (o, o, v, v), (o, o, v, v), (o, o, o, o), (v, v, v, v)
    antisymmetric = [p_ij(p_ab(normal(0, 0.05, shape))) for shape in shapes]
    return *antisymmetric, normal(0, 0.1, (o, v, v, o)), normal(0, 1, (o, o)), normal(0, 1, (v, v))


if __name__ == "__main__":
    arrays = inputs()
    found = residual(*map(af.asarray, arrays)).numpy()
    expected = reference(*arrays)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"residual of shape {found.shape}, norm {np.linalg.norm(found):.6f}, relative error {error:.1e}")
    assert error < 1e-14
