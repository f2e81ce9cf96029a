"""Stiffness of each spring in a falling cloth from its last pose, as in graphics and robotics."""

import numpy as np

GRAVITY = np.array([0.0, 0.0, -1.0])


def simulate(p, x0, edges, rest_length, pinned, times):
    stiffness = np.exp(p["log_stiffness"])
    a, b = edges[:, 0], edges[:, 1]
    x, v = x0.copy(), np.zeros_like(x0)
    for dt in np.diff(times):
        d = x[b] - x[a]
        length = np.linalg.norm(d, axis=1)
        pull = (stiffness * (length - rest_length) / length)[:, None] * d
        force = GRAVITY - p["drag"] * v
        np.add.at(force, a, pull)
        np.add.at(force, b, -pull)
        v += dt * force
        v[pinned] = 0.0
        x += dt * v
    return x


def loss(p, x0, edges, rest_length, pinned, times, pose):
    return np.sum((simulate(p, x0, edges, rest_length, pinned, times) - pose) ** 2)


def inputs(size, seed):
    side, steps = {"small": (5, 30), "large": (40, 200)}[size]
    rng = np.random.default_rng(seed)
    node = np.arange(side * side).reshape(side, side)
    pairs = [(node[1:], node[:-1]), (node[:, 1:], node[:, :-1]), (node[1:, 1:], node[:-1, :-1])]
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    x0 = np.indices((side, side, 1)).reshape(3, -1).T + rng.normal(0, 0.05, (side * side, 3))
    x0 = np.ascontiguousarray(x0)
    rest_length = 0.98 * np.linalg.norm(x0[edges[:, 0]] - x0[edges[:, 1]], axis=1)
    scene = x0, edges, rest_length, node[0].copy(), 0.03 * np.arange(steps + 1)
    pose = simulate({"log_stiffness": rng.normal(3.2, 0.2, len(edges)), "drag": 0.5}, *scene)
    return {"log_stiffness": rng.normal(3, 0.1, len(edges)), "drag": 0.4}, (*scene, pose)


def jax_loss(p, x0, edges, rest_length, pinned, times, pose):
    import jax
    import jax.numpy as jnp

    stiffness = jnp.exp(p["log_stiffness"])
    a, b = edges.T
    free = jnp.ones((len(x0), 1)).at[pinned].set(0.0)

    def step(state, dt):
        x, v = state
        d = x[b] - x[a]
        pull = (stiffness * (1 - rest_length * jax.lax.rsqrt(jnp.sum(d * d, axis=1))))[:, None] * d
        force = (GRAVITY - p["drag"] * v).at[a].add(pull).at[b].add(-pull)
        v = free * (v + dt * force)
        return (x + dt * v, v), None

    (x, _), _ = jax.lax.scan(step, (x0, jnp.zeros_like(x0)), jnp.diff(times))
    return jnp.sum((x - pose) ** 2)
