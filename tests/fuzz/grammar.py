"""The language that random programs are written in.

A program is `f(x, y, A, w, s, z, idx, q, cn, cm)`, over two lengths n and m. `{F}` in a template
is a hole for the kind F, and holes with the same digit, such as `{F1}`, get the same text.

F a float     V, W vectors of length n, m     M an n by m matrix     Z n numbers of an odd dtype
K an int      I, J indices below n, m         S a slice              G n indices
C a condition B a mask of length n            D a vector of any length     Q an m by m matrix
f, v, w, m, k variables to rebind             t, r, a arrays to write into
"""

import re


def _rules(text):
    """Templates are separated by `;;`. Repeating one makes it likelier."""
    return [rule.strip() for rule in text.split(";;") if rule.strip()]


def _pointwise(kind):
    text = """
        (X + X) ;; (X - X) ;; (X * X) ;; (X * X) ;; (X * {F}) ;; (X + {F}) ;; (-X) ;; (X ** 2) ;;
        (X / (1.5 + X ** 2)) ;; np.tanh(X) ;; np.sin(X) ;; np.exp(np.cos(X)) ;; np.abs(X) ;;
        np.log1p(X ** 2) ;; np.sqrt(1.0 + X ** 2) ;; np.maximum(X, X) ;; np.minimum(X, 0.3) ;;
        ((1.5 + np.cos(X)) ** np.sin(X)) ;; np.logaddexp(X, X) ;; np.clip(X, -0.6, 0.9) ;;
        abs(np.exp(1j * X) + 2j) ;; np.sqrt(X + 1.5j).real ;; ((X + 1j) / (X - 2j)).imag ;;
        np.arctan(X) ;; (X if {C} else X) ;; np.where(X1 > 0.137, np.sqrt(X1), 0.3)[()]"""
    return _rules(re.sub(r"X(\d?)", rf"{{{kind}\1}}", text))


EXPRESSIONS = {
    "F": _pointwise("F")
    + _rules("{V}[{I}] ;; {V}[{I}] ;; {W}[{J}] ;; {M}[{I}, {J}]") * 3
    + _rules("""
        {V}.sum() ;; {W}.sum() ;; {D}.sum() ;; {D}.sum() ;; {M}.mean() ;; {V}.max() ;; {W}.min() ;;
        ({V} @ {V}) ;; ({W} @ {W}) ;; ({V}[{S1}] @ {V}[{S1}]) ;; np.tanh({W}).prod() ;;
        max({F}, {F}) ;; min({F}, 0.4) ;; ({K} * 0.25) ;; float({Z}[{I}] % 3) ;; L[-1] ;; sum(L) ;;
        {V}.var() ;; L[{K} % len(L)] ;; np.trace({M}.T @ {M}) ;; {M}.ravel()[{I} * m + {J}] ;;
        sum(np.sin(e) * {F} for e in {W}) ;; helper({F}, {W}) ;; ({W} @ Q @ {W}) ;;
        wg.no_gradient({F}) ;; rng.normal() ;; d["a"] ;; d["u"][{I}] ;; np.linalg.norm({W} + cm) ;;
        np.sin(({M}[:, :, None] * {W}).sum(axis=1)).mean() ;; np.diff({V}) @ np.diff({V})"""),
    "V": _pointwise("V")
    + _rules("""
        {V}[::-1] ;; {V}[{G}] ;; {M}[:, {J}] ;; ({M} @ {W}) ;; {M}.sum(axis=1) ;; {M}.max(axis=1) ;;
        np.where({B}, {V}, {V}) ;; np.where({B}, {V}, 0.0) ;; np.cumsum({V}) ;; np.roll({V}, {K}) ;;
        np.concatenate(({V}[{K1}:], {V}[:{K1}])) ;; np.full(n, {F}) ;; (({Z} % 3) * {V}) ;;
        np.fft.irfft(np.fft.rfft({V}) * (1 + 0.5j), n) ;;
        np.sort({V}) ;; ({B} * {V}) ;; np.array([np.sin(e) * {F} for e in {V}]) ;; {V}.copy() ;;
        wg.no_gradient({V}) ;; rng.normal(size=n) ;; softplus({V}) ;; d["u"] ;;
        wg.grad(lambda t: np.sin(t * {F}) @ t[::-1])({V})"""),
    "W": _pointwise("W")
    + _rules("""
        {M}[{I}] ;; {M}[{I}] ;; {M}[{I}] ;; {W}[::-1] ;; ({V} @ {M}) ;; {M}.sum(axis=0) ;;
        {M}[{S}].sum(axis=0) ;; np.cumsum({W}) ;; np.where({W} > 0.1, {W}, {F}) ;; {W}.copy() ;;
        ({V}[{S1}] @ {M}[{S1}]) ;; ({W} @ ({M}.T @ {M})) ;; np.tanh({W} @ {Q}) ;; ({Q} @ {W}) ;;
        np.linalg.solve(Q @ Q.T + np.eye(m), {W}) ;; softplus({W}) ;; wg.no_gradient({W}) ;;
        wg.grad(helper, 1)({F}, {W})"""),
    "Q": _rules("{Q}.T ;; {Q}[::-1] ;; ({Q} @ {Q}) ;; np.outer({W}, {W}) ;; ({Q} * {F})"),
    "M": _pointwise("M")
    + _rules("""
        np.outer({V}, {W}) ;; ({M} * {W}) ;; ({M} + {V}[:, None]) ;; {M}[::-1] ;; {M}[:, ::-1] ;;
        {M}[{G}] ;; ({M} @ np.tanh({M}.T @ {M})) ;; (np.tanh({M} @ {M}.T) @ {M}) ;; {M}.copy() ;;
        ({M} @ ({M}[{S1}].T @ {M}[{S1}])) ;; {M}.T.reshape(n, m) ;; {M}.reshape(m, n).T ;;
        np.cumsum({M}, axis=0) ;; np.where({B}[:, None], {M}, {W}) ;; ({M} @ {Q})"""),
    "D": _rules("""
        {V}[{S}] ;; {V}[{S}] ;; {W}[{S}] ;; {V}[{B}] ;; np.sin({D}) ;; ({D} * {F}) ;; np.array(L) ;;
        ({V}[{S1}] * {V}[{S1}]) ;; np.concatenate(({D}, {D})) ;; {D}[::-1] ;; np.diff({V}) ;;
        {M}[{S}, {S}].ravel() ;; np.cumsum({D}) ;; ({V}[{B1}] * {V}[{B1}]) ;; g ;;
        ({V1}[2:] * {V1}[:-2] - {V1}[1:-1])"""),
    "Z": _rules("""
        ({Z} + {Z}) ;; ({Z} * {Z}) ;; ({Z} * 3) ;; ({Z} // 3) ;; ({Z} % 5) ;; np.abs({Z}) ;;
        np.maximum({Z}, {Z}) ;; np.where({B}, {Z}, {Z}) ;; {Z}[{G}] ;; {Z}[::-1] ;; ({Z} > 1) ;;
        np.cumsum({Z}) ;; ({Z} - idx) ;; ({Z} % 100).astype(np.int8) ;; ({Z} + {Z}.max())"""),
    "K": _rules("""
        ({K} + {K}) ;; ({K} - {K}) ;; ({K} * 2) ;; ({K} // 2) ;; ({K} % 3) ;; ({K} % -4) ;; {I} ;;
        {J} ;; int({G}[{I}]) ;; min({K}, {K}) ;; max({K}, 1) ;; abs({K}) ;; int({B}.sum()) ;;
        ({K} if {C} else {K}) ;; int(3.3 * np.sin({F})) ;; len({D}) ;; ({K} * {K} % 11) ;; len(L) ;;
        ({K} // ({K} % 5 - 1))"""),
    "I": _rules("""
        idx[{I}] ;; idx[{I}] ;; ({K} % n) ;; ({I} - 1) ;; (({I} + 1) % n) ;; ({I} // 2) ;;
        (n - 1 - {I} % n) ;; min({I} + 1, n - 1) ;; np.argmax(x * {V}[0] + y)"""),
    "J": _rules("({K} % m) ;; ({J} - 1) ;; ({J} // 2) ;; ({I} % m) ;; (m - 1 - {J} % m)"),
    "G": _rules("""
        {G}[::-1] ;; ({G} // 2) ;; {G}[{G}] ;; np.argsort(x) ;; (np.arange(n) // 3) ;;
        ({G} + 10**11 * (x > 2))"""),
    "S": _rules("""
        :{I} ;; {I}: ;; :{I} + 1 ;; {K}:{K} ;; {K}::2 ;; {I}::-1 ;; {K}:{K}:-2 ;; {I1}:{I1} + 3 ;;
        max({I1} - 2, 0):{I1} ;; :{J}"""),
    # The offsets keep two sides that are equal but for rounding from being compared.
    "C": _rules("{F} > 0.137 ;; {F} < {F} + 0.0731 ;; {V}[{I}] > 0.21") * 2
    + _rules("""
        {K} < {K} ;; {K} % 2 == 0 ;; {I} != {K} ;; ({C} and {C}) ;; ({C} or {C}) ;; (not {C}) ;;
        {B}.any() ;; {B}[{I}] ;; -0.43 < {F} < 0.61"""),
    "B": _rules("""
        ({V} > 0.137) ;; ({V} < {V} + 0.0731) ;; ({B} & {B}) ;; (~{B}) ;; ({G} % 3 == 0) ;;
        (np.arange(n) < {K})"""),
}

# What stands for each kind when an expression ends. The shrinker tries the first of each.
INPUTS = {
    "F": ["s", "s", "0.7", "-1.3", "0.0", "1.0"],
    "V": ["x", "y"],
    "W": ["w"],
    "M": ["A"],
    "Q": ["Q"],
    "D": ["x", "x[1:]"],
    "Z": ["z"],
    "K": ["2", "0", "1", "-1", "5", "q", "n"],
    "I": ["0", "-1", "(n // 2)"],
    "J": ["0", "-1"],
    "G": ["idx"],
    "S": [":", "1:", ":-1", "::2", "::-1", "2:5"],
    "C": ["s > 0", "q > 2"],
    "B": ["(x > 0)", "(y < 0.5)"],
}
VARIABLES = {
    **{"F": ["a", "b"] * 3, "V": ["u", "v"] * 2, "W": ["r"] * 2, "M": ["M"] * 2},
    **{"K": ["k"] * 3, "Z": ["o"], "f": ["a", "b"], "k": ["k"], "v": ["u", "v"], "w": ["r"]},
    **{"m": ["M"], "t": ["u", "v", "u", "v", "x"], "r": ["r", "r", "w"], "a": ["M", "M", "A"]},
}

# How each variable may start, and its share of a scalar result.
STARTS = {
    "a": (["0.0", "s", "0.5"], "a"),
    "b": (["s * 0.5", "1.0", "x.sum()"], "0.7 * b"),
    "k": (["0", "q"], "0.1 * k * s"),
    "u": (["np.zeros(n)", "x.copy()", "x * y"], "u @ cn"),
    "v": (["np.ones(n)", "y.copy()", "np.sin(y)"], "np.sin(v) @ cn"),
    "r": (["np.zeros(m)", "w * s"], "r @ cm"),
    "M": (["np.zeros((n, m))", "A.copy()", "A * w", "A.T.copy().T"], "cn @ M @ cm"),
    "L": (["[s]", "[0.5, s]"], "np.sin(np.array(L)).sum()"),
    "o": (["z.copy()"], "(o % 3) @ x"),
    "Q": (["np.sin(np.outer(w, cm)) / 4"], "0.0"),
    "d": (["dict(a=s, u=x * s)"], 'd["a"] + d["u"] @ cn'),
    "g": (["w[:2].copy()"], "np.sin(g).sum()"),
}

HELPERS = """
def helper(bound, values):
    total = 0.0
    for value in values:
        if value > bound + 0.911:
            return total * value
        total = np.sin(total) + value
    return total + bound

@wg.custom_gradient(lambda g, ans, t: g * -np.expm1(-ans))
def softplus(t):
    return np.log1p(np.exp(t))
""".split("\n\n")

STATEMENTS = _rules("""
    {f} = {F} ;; {f} += {F} ;; {f} += {F} ;; {f1} = np.tanh({f1}) * {F} + {F} ;; {f} -= {F} ;;
    {f} *= np.cos({F}) ;; {f1} = max({f1}, {F}) ;; a, b = b, {F} ;; a, b = b, a ;;
    {k} += 1 ;; {k} = {K} % 9 ;; {k} -= {K} % 3 ;; L.append({F}) ;; L.append({F}) ;;
    {v} = np.tanh({V}) ;; {v} = {V} ;; {v1} = 0.5 * {v1} + {V} ;; u, v = v, u ;;
    u, v = v, np.sin({V}) ;; {w} = np.tanh({W}) ;; {m} = np.tanh({M}) ;; {m} = {M} ;;
    {t}[{I}] = {F} ;; {t}[{I}] = {F} ;; {t}[{I}] += {F} ;; {t}[{I}] *= {F} ;; {t} += {V} ;;
    {t}[:] = {V} ;; {t}[{S1}] = {V}[{S1}] ;; {t}[{S1}] += {V}[{S1}] ;; {t}[{S}] = {F} ;;
    {t1}[1:] = {t1}[:-1] ;; {t1}[1:] += {t1}[:-1] * {F} ;; {t1}[:-1] -= {t1}[1:] ;;
    {t1}[::-1] = {t1} ;; {t1}[{I1}], {t1}[{I2}] = {t1}[{I2}], {t1}[{I1}] ;; {t} *= np.cos({V}) ;;
    {t}[{G}] = {V} ;; {t}[{G}] += {V} ;; np.add.at({t}, {G}, {V}) ;; {t}[{B}] = {F} ;;
    {t}[{B1}] = {V}[{B1}] ;; {t}[{B}] *= {F} ;; {r}[{J}] += {F} ;; {r}[{J}] = {F} ;; {r} += {W} ;;
    {a}[{I}] = {W} ;; {a}[{I}, {J}] = {F} ;; {a}[{I}, {J}] += {F} ;; {a}[:, {J}] += {V} ;;
    {a} += {M} ;; {a}[{S1}] = {M}[{S1}] ;; {a}[{S}, {S}] *= {F} ;; np.add.at({a}, {G}, {M}) ;;
    {a}[{I}][{S}] = {F} ;; {a1}[1:] -= {a1}[:-1] ;; {a}.T[{J}] = {V} ;; L[{K} % len(L)] = {F} ;;
    o = {Z} ;; o[{I}] = z[{I}] ;; o += z ;; o[{S1}] = z[::-1][{S1}] ;; idx[{I}] = {K} % n ;;
    {f} += L.pop() if len(L) > 1 else {F} ;; print({K}) ;; print("at", {I}, {C}) ;;
    d = dict(a={F}, u=np.sin(d["u"] + {V})) ;; d["a"] += {F} ;; d["u"] = np.tanh({V}) ;;
    g = {D}[:9] ;; g = np.append(g[-5:], {F}) ;; g = np.tanh({D}) ;; g *= {F} ;;
    u = v\nv = np.sin(v + {V}) ;; {v} = {V}[::-1] ;; row = {a}[{I}]\nrow += {W}\n{f} += row.sum() ;;
    {t}[1:-1] = {V1}[:-2] * {F} + {V1}[2:] - {V1}[1:-1] ** 2 ;; {t}[3:] += {V1}[:-3] * {V1}[3:] ;;
    {a}[1:-1, 1:-1] = {M1}[2:, 1:-1] * {M1}[1:-1, 2:] + {M1}[1:-1, :-2] ;; {a} -= {M} @ {Q} ;;
    {a} += np.outer({V}, {W}) ;; np.multiply({V}, {V}, out={t}) ;; {t}.fill({F}) ;;
    pull = wg.vjp(np.cos, {W})[1]\nfor _ in range(q):\n    r += pull({W})[0] ;; o[o > 0] = 1 ;;
    with wg.gradient({W}) as P:\n    e = np.sin(P * {F}).sum()\nr = r - wg.gradient_of(e, P)""")

# Last statements, whose callbacks close over what the program has computed.
SOLVER_IMPORTS = "import scipy.sparse.linalg\nfrom scipy import integrate, optimize, sparse\n"
SOLVES = [
    "c, e = np.tanh({F}), np.tanh({W})\n" + rule
    for rule in _rules("""
        b += optimize.brentq(lambda t: t**3 + t - c * np.cos(e.sum()), -2, 2) ;;
        b += optimize.newton(lambda t, g: 3 * t + np.sin(t) - g, 0.0, args=(c,), tol=1e-13) ;;
        b += optimize.fsolve(lambda t: 3 * t + np.sin(t[::-1]) - c, [0, 1], xtol=1e-12)[0] ;;
        b += optimize.fixed_point(lambda t: np.cos(c + t) / 3, 0.0, xtol=1e-13) ;;
        b += integrate.quad(lambda t: np.cos(t * e).sum(), c, 2)[0] ;;
        b += integrate.quad_vec(lambda t: np.exp(1j * t * np.append(e, c)), 0, 1)[0].imag.sum() ;;
        b += integrate.fixed_quad(lambda t: np.exp(c * t), -1, np.sin(e.sum()))[0] ;;
        run = integrate.solve_ivp(lambda t, y: c * t - y / 9, (0, 1), np.append(e, c), "DOP853", \
rtol=1e-10)\nb += run.y[:, -1].sum() ;;
        b += integrate.odeint(lambda y, t: [c * t, y[0]], [c, e.sum()], [0, 1], rtol=1e-12, \
atol=1e-12)[1, 1] ;;
        band = sparse.diags(np.append(e, c) + 4) + sparse.eye(m + 1, k=1)\n\
b += sparse.linalg.spsolve(band.tocsc(), np.ones(m + 1)).sum()""")
]

# `{new_I}` makes a variable of kind I for the block inside; `{loop}` is a block that may `break`.
# Of the blocks, `{rows}` holds ROW_STATEMENTS, whose iterations are mostly independent.
LOOPS = _rules("""
    for {new_I} in range(2, n):\n    u[{new_I}] = np.tanh(u[{new_I} - 2]) + {F}{loop} ;;
    for {new_I} in range(1, n):{loop}\n    M[{new_I}, 0] = np.sin(M[{new_I} - 1, -1] + {F}) ;;
    for {new_I} in range(n):\n    a = 0.6 * a + np.sin(x[{new_I}] * s){loop}\n    b += np.cos(a) ;;
    for {new_I} in range(n):{loop} ;; for {new_I} in range(1, n):{loop} ;;
    for {new_J} in range(m):{loop} ;; for {new_J} in range(m):{loop} ;;
    for {new_I} in range(n - 1, -1, -1):{loop} ;; for {new_I} in range({I} % n):{loop} ;;
    for {new_I} in range({I} % n, n, 2):{loop} ;; for {new_K} in range(3):{loop} ;;
    for {new_K} in range({K} % 6):{loop} ;; for {new_K} in range(q):{loop} ;;
    for {new_F} in {W}:{loop} ;; for {new_I}, {new_F} in enumerate({V}):{loop} ;;
    for {new_F}, {new_W} in zip({V}, {M}):{loop} ;; for {new_I} in idx[{S}]:{loop} ;;
    for {new_K} in range(m):{loop}\nelse:\n    {f} += {F} ;;
    for {new_K} in range(q + 1):{loop}\nk += {new_K} ;;
    {new_K} = 0\nwhile {new_K} < 6 and {C}:\n    {new_K} += 1{loop} ;;
    {new_K} = 0\nwhile True:\n    if ({new_K} := {new_K} + 1) > 4:\n        break{loop} ;;
    {new_F} = np.tanh({F}) ** 2\nwhile {new_F} > 0.0513:\n    {new_F} = {new_F} * 0.55{loop}""")
BRANCHES = _rules("""
    if {C}:{block} ;; if {C}:{block}\nelse:{block} ;; if {C}:{block}\nelif {C}:{block} ;;
    {new_I} = int(idx[{I}]) * (10**11 if {C} else 1)\nif -n <= {new_I} < n:{block}""")
ROW_LOOPS = [
    f"for i in range({span}):\n    p = x[i] * {{F}}\n    h = A[i] * {{W}}{{rows}}"
    for span in ("n", "n", "n", "1, n", "0, n, 2", "n - 1, -1, -1", "1, n - 1")
]
JUMPS = _rules("if {C}:\n    break ;; if {C}:\n    continue ;; if {C}:{block}\n    break")
EXITS = _rules("""
    if {C}:\n    return RESULT ;; if {C}:\n    return RESULT ;;
    if {F} > 1.37:\n    raise ValueError('too large')""")

# `i` is the row; `p` and `h` belong to one iteration.
ROW_VARIABLES = {
    "F": ["p"] * 4 + ["x[i]", "y[i]", "y[i]", "x[i - 1]"],
    "W": ["h", "h", "A[i]"],
    "I": ["i"] * 6,
    "f": ["p"],
}
ROW_STATEMENTS = _rules("""
    p = {F} ;; p += {F} ;; p = np.tanh(p) * {F} ;; p = np.sin(p + {F}) ;; h = np.tanh({W}) ;;
    h[{J}] = {F} ;; h[{J}] += {F} ;; h += {W} ;; h[1:] += h[:-1] ;; h[{S}] *= {F} ;;
    a += {F} ;; a += p * {F} ;; b -= {F} ;; a = a + {F} + p ;; b = max(b, {F}) ;; k += {K} % 3 ;;
    u[i] = {F} ;; u[i] += {F} ;; u[i] = u[i] * {F} + p ;; v[{I}] += {F} ;; v[n - 1 - i] = {F} ;;
    r += {W} ;; r[{J}] += {F} ;; M[i] = {W} ;; M[i, {J}] = {F} ;; M[i, {J}] += {F} ;;
    M[{I}] += {W} ;; v += {V} ;; L.append({F}) ;; o[i] = z[{I}] ;; y[i] = {F} ;; v[{S}] += {F} ;;
    h = np.tanh(h @ {Q}) ;; h = np.sin({Q} @ {W} + w) ;; h += Q @ h ;; M[i] += h @ Q ;;
    r += Q @ h ;; p += y[i - 1] * y[i] ;; v[i - 1] += p\nv[i] -= {F}""")
ROW_ENDINGS = _rules("a += p * h.sum() ;; u[i] = p + h @ w ;; M[i] = h * p ;; r += h * p")
