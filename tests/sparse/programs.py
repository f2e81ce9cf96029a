"""Functions of six numbers, written with `scipy.sparse` as a user would write them."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse import linalg as sla

import withgrad as wg

X = np.array([0.9, 1.3, 0.4, 1.7, 0.6, 1.1])
ROWS, COLUMNS = np.array([0, 1, 2, 3, 1, 1]), np.array([1, 0, 3, 3, 2, 0])
B = np.array([1.0, -2.0, 0.5, 3.0])
DATA = sp.csr_array(np.array([[4.0, 1, 0, 0], [1, 5, 2, 0], [0, 2, 6, 0], [0, 0, 0, 3]]))
SKEW = sp.csc_matrix(np.array([[0.0, 1, 0, 2], [3, 0, 0, 0], [0, 2, 6, 0], [1, 0, 0, 3]]))
FACTOR, SOLVE = sla.splu(SKEW), sla.factorized(SKEW)


def array(x):
    return sp.coo_array((x, (ROWS, COLUMNS)), shape=(4, 4))


def matrix(x):
    return sp.csr_matrix((x, (ROWS, COLUMNS)), shape=(4, 4))


def definite(x):
    return (DATA + 0.3 * (array(x) + array(x).T)).tocsc()


def flat(*parts):
    dense = [part.toarray() if sp.issparse(part) else np.asarray(part) for part in parts]
    return np.concatenate([np.ravel(part) for part in dense])


def constructors(x):
    pointers, indices = np.array([0, 2, 2, 6]), np.array([3, 0, 1, 2, 1, 0])
    return flat(
        sp.csc_array((x, (ROWS, COLUMNS))),
        sp.csr_matrix((x, indices, pointers), shape=(3, 4)).tocsc(),
        sp.csc_array((x, indices, pointers)),
        sp.dia_matrix((x.reshape(2, 3), [0, -1]), shape=(3, 3)),
        sp.spdiags(x.reshape(2, 3), [1, -2], 4, 3),
        sp.csr_array((2, 2)) * x[0],
    )


def from_dense(x):
    zero_here = np.array([[x[0] - X[0], x[1]], [0.0, x[2]]])
    return flat(sp.csr_array(zero_here) @ x[:2], sp.coo_matrix(np.eye(2)) * x[3])


def diagonals(x):
    return flat(
        sp.diags([x[:3], x[:4], x[5]], [-1, 0, 2]),
        sp.diags(x, 1, format="csc"),
        sp.diags_array([x[0], -2.0], offsets=[0, 1], shape=(3, 5)).T,
        x[1] * sp.eye(3, 4, 1) + sp.eye_array(3, 4),
        sp.identity(2, format="coo") / x[2],
    )


def kronecker(x):
    small = sp.diags([x[:2], x[2:3]], [0, 1])
    return flat(sp.kron(small, SKEW), sp.kron(np.eye(2), small, "csr"), sp.kronsum(small, array(x)))


def blocks(x):
    a = matrix(x)
    return flat(
        sp.bmat([[a, None], [DATA, a.T]]),
        sp.block_array([[a, x[:4, None]]], format="csc"),
        sp.hstack([a, a]),
        sp.vstack([SKEW, array(x)]),
        sp.block_diag([a, x.reshape(2, 3), DATA]),
        sp.block_diag(list(x.reshape(3, 1, 2)), "csr"),
        sp.tril(a),
        sp.triu(array(x), 1, "csr"),
    )


def arithmetic(x):
    a, m = array(x), matrix(x)
    return flat(
        a - DATA, DATA + a, -a * DATA, a * x[:4], a / x[:4, None], a**2, abs(a - 2 * a.T), a + B,
        B - m, m.multiply(SKEW), m.power(3), a.sqrt(), sum([m, m.T]), m.astype(float),
    )  # fmt: skip


def products(x):
    a, m, tall = array(x), matrix(x), np.outer(x[:4], x[4:])
    return flat(
        a @ x[:4], x[:4] @ m, m * x[:4], B * m, m * SKEW, m**3, a @ a.T, DATA @ tall,
        tall.T @ SKEW, m.dot(tall), SKEW.dot(x[:4]), SKEW.T * x[2:],
        DATA.T @ sp.diags(x[:4]) @ DATA,
    )  # fmt: skip


def sums(x):
    a, m = array(x), matrix(x)
    return flat(
        a.sum(), a.sum(0), a.mean(axis=1), np.asarray(m.sum(axis=1)), m.sum(axis=0).A1,
        np.ravel(1 / (m.sum(1) + 1)), m.diagonal(), a.diagonal(-1), a.trace(), m.todense(),
        sla.norm(a), np.sum(a),
    )  # fmt: skip


def parts(x):
    a, m, picks = array(x).tocsc(), matrix(x), np.array([3, 1, 1])
    return flat(
        a[1:, ::-1], a[picks][:, x[:4] > 0.5], a[np.ix_(picks, picks)], a[1, 0], a[-1, 0], m[1],
        m[:, 0], a[picks, picks - 1], m[picks, picks - 1], DATA[picks] * x[0],
    )  # fmt: skip


def storage(x):
    a, scaled = array(x), DATA.copy()
    m, back = a.tocsr(), (a.tocsc() @ DATA).tocoo()
    scaled.data = scaled.data * x[0]
    scaled.data[1] = x[1]
    m *= x[2]
    return flat(a.data, a.row, m.data, m.indices, m.indptr, m.nnz, back.data, back.col, scaled @ B)


def assignments(x):
    a = (DATA * x[0]).tocsr()
    a[0, 1] = x[1]
    a[[1, 2], [1, 1]] = x[2:4]
    a.setdiag(x[4:])
    b = DATA.copy()
    view = b.T
    b.setdiag(x[:4])
    return flat(a, b, view)


def assembly(x):
    k, d = sp.lil_matrix((4, 4)), sp.dok_array((4, 4))
    for e in range(3):
        nodes = [e, e + 1]
        k[np.ix_(nodes, nodes)] += x[e] * np.array([[1.0, -1.0], [-1.0, 1.0]])
        k[e, e] += x[e + 3]
        d[e, 3 - e] = x[e] ** 2
    k[0, :] = 0
    k[0, 0] = 1.0
    edited = matrix(x).tolil()
    edited[1, 0] *= 2
    return flat(k.tocsr(), k @ B, d.tocsc(), edited, k[1:, 1:])


def laplacians(x):
    graph = array(x) + array(x).T
    normed, degrees = csgraph.laplacian(graph, normed=True, return_diag=True)
    return flat(csgraph.laplacian(array(x), use_out_degree=True), normed, degrees)


def direct_solves(x):
    return flat(
        sla.spsolve(definite(x), x[:4]),
        sla.spsolve(-definite(x).tocsr(), np.outer(B, x[:2])),
        sla.spsolve(DATA + 0.2 * array(x), B[:, None]),
        sla.spsolve(SKEW + 0.1 * matrix(x), B),
        sla.spsolve(DATA, x[:4]),
    )


def factorisations(x):
    factor, solve, u = sla.splu((DATA + 0.2 * array(x)).tocsc()), sla.factorized(definite(x)), B
    for _ in range(20):
        u = solve(np.sin(u) + x[:4])
    return flat(u, factor.solve(B, "T"), FACTOR.solve(x[:4], trans="T"), SOLVE(x[2:]))


def triangles(x):
    a = definite(x).tocsr()
    return flat(
        sla.spsolve_triangular(sp.tril(a, format="csr"), x[:4]),
        sla.spsolve_triangular(
            sp.triu(a, format="csc"), np.outer(B, x[:2]), False, unit_diagonal=True
        ),
        sla.inv(definite(x)),
    )


def iterations(x):
    a, general = definite(x), DATA + 0.2 * array(x)
    return flat(
        sla.cg(a, x[:4], rtol=1e-12, M=sp.diags(1 / a.diagonal()))[0],
        sla.gmres(general, B, x[:4], rtol=1e-12, restart=10)[0],
        sla.bicgstab(general, B, rtol=1e-12)[0],
    )


def newton_steps(x):
    u = np.zeros(4)
    for _ in range(12):
        u = u - sla.spsolve(DATA + sp.diags(3 * x[:4] * u**2), DATA @ u + x[:4] * u**3 - B)
    return u


def complex_values(x):
    a = (DATA + sp.diags(1j * x[:4]) + (0.2 - 0.1j) * array(x)).tocsc()
    z = np.concatenate(
        [sla.spsolve(a, B), a.conj().T @ (1j + B), sla.splu(a).solve(B + 1j * x[:4], "T"),
         sla.splu(a).solve(B + 1j, "H"), sla.spsolve(definite(x), 1j * B)]
    )  # fmt: skip
    return flat(z.real, z.imag)


def stopped(x):
    return wg.no_gradient(matrix(x)) @ x[:4]


PROGRAMS = [
    constructors, from_dense, diagonals, kronecker, blocks, arithmetic, products, sums, parts,
    storage, assignments, assembly, laplacians, direct_solves, factorisations, triangles,
    iterations, newton_steps, complex_values,
]  # fmt: skip
