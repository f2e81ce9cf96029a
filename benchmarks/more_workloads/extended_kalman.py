"""Extended Kalman filter for a wheeled robot ranging two beacons, to calibrate its odometry."""

import numpy as np


def move(state, distance, turn):
    x, y, heading = state
    c, s = np.cos(heading), np.sin(heading)
    F = np.array([[1, 0, -distance * s], [0, 1, distance * c], [0, 0, 1]])
    return np.array([x + distance * c, y + distance * s, heading + turn]), F


def measure(state, beacons):
    offset = state[:2] - beacons
    ranges = np.linalg.norm(offset, axis=1)
    H = np.zeros((2, 3))
    H[:, :2] = offset / ranges[:, None]
    return ranges, H


def loss(p, odometry, ranges):
    Q, R = np.diag(np.exp(p["log_q"])), np.exp(p["log_r"]) * np.eye(2)
    state, P = p["start"], 0.1 * np.eye(3)
    nll = 0.0
    for (distance, turn), observed in zip(odometry, ranges):
        state, F = move(state, p["wheel"] * distance, turn + p["drift"])
        P = F @ P @ F.T + Q
        predicted, H = measure(state, p["beacons"])
        innovation = observed - predicted
        S = H @ P @ H.T + R
        S_inv = np.linalg.inv(S)
        K = P @ H.T @ S_inv
        state = state + K @ innovation
        P = (np.eye(3) - K @ H) @ P
        nll += 0.5 * (innovation @ S_inv @ innovation + np.log(np.linalg.det(S)))
    return nll


def inputs(size, seed):
    n = {"small": 120, "large": 20_000}[size]
    rng = np.random.default_rng(seed)
    beacons = np.array([[-9.0, -6.0], [8.0, -7.0]])
    angle = 0.1 * np.arange(n + 2)
    track = 3 * np.column_stack([np.cos(angle), np.sin(angle)])
    leg = np.diff(track, axis=0)
    heading = np.unwrap(np.arctan2(leg[:, 1], leg[:, 0]))
    odometry = np.column_stack([np.hypot(*leg[:n].T), np.diff(heading)])
    odometry += rng.normal(0, 0.01, (n, 2))
    ranges = np.linalg.norm(track[1:-1, None] - beacons, axis=2) + rng.normal(0, 0.1, (n, 2))
    p = {
        "start": np.append(track[0], heading[0]) + rng.normal(0, 0.05, 3),
        "beacons": beacons + rng.normal(0, 0.05, (2, 2)),
        "wheel": 1.02,
        "drift": 0.002,
        "log_q": np.log([1e-3, 1e-3, 4e-4]),
        "log_r": -4.0,
    }
    return p, (odometry, ranges)


def jax_loss(p, odometry, ranges):
    import jax
    import jax.numpy as jnp

    Q, R = jnp.diag(jnp.exp(p["log_q"])), jnp.exp(p["log_r"]) * jnp.eye(2)

    def mm(A, B):  # fuses with its neighbours, unlike a tiny matmul
        return jnp.sum(A[:, :, None] * B, axis=1)

    @jax.checkpoint
    def step(carry, row):
        (state, P), (distance, turn, observed) = carry, row
        dx, dy = distance * jnp.cos(state[2]), distance * jnp.sin(state[2])
        state = state + jnp.array([dx, dy, turn])
        shear = jnp.array([-dy, dx, 0.0])  # F is the identity plus this last column
        P = P + shear[:, None] * P[2]
        P = P + P[:, 2:] * shear + Q
        offset = state[:2] - p["beacons"]
        predicted = jnp.sqrt(jnp.sum(offset**2, axis=1))
        H, v = offset / predicted[:, None], observed - predicted
        HP = mm(H, P[:2])
        S = mm(HP[:, :2], H.T) + R
        det = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
        S_inv = S[::-1, ::-1].T * jnp.array([[1, -1], [-1, 1]]) / det
        K = mm(mm(P[:, :2], H.T), S_inv)
        quad = jnp.sum(v[:, None] * S_inv * v)
        return (state + jnp.sum(K * v, axis=1), P - mm(K, HP)), (det, quad)

    rows = p["wheel"] * odometry[:, 0], odometry[:, 1] + p["drift"], ranges
    _, (det, quad) = jax.lax.scan(step, (p["start"], 0.1 * jnp.eye(3)), rows)
    return 0.5 * jnp.sum(quad + jnp.log(det))
