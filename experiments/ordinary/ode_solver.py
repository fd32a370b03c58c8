"""Integrates many Lorenz systems. `--fault` loops until a time is reached, where the turns could be counted."""

import argparse
import time

import jax

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
DT, TURNS, SOLVES = 1 / 128, 64, 60

State = tuple[jax.Array, ...]


def lorenz(state: State) -> State:
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def moved(state: State, slope: State, dt: float) -> State:
    return tuple(value + dt * rate for value, rate in zip(state, slope, strict=True))


def midpoint(state: State) -> State:
    return moved(state, lorenz(moved(state, lorenz(state), DT / 2)), DT)


@jax.jit
def solve(state: State, end: float) -> State:
    if args.fault:
        return jax.lax.while_loop(lambda at: at[0] < end, lambda at: (at[0] + DT, midpoint(at[1])), (0.0, state))[1]
    return jax.lax.fori_loop(0, TURNS, lambda _, state: midpoint(state), state)


state = tuple(jax.random.normal(jax.random.key(0), (3, 10_000 * args.scale**3)))
state = jax.block_until_ready(solve(state, TURNS * DT))
began = time.perf_counter()
for _ in range(SOLVES):
    state = solve(state, TURNS * DT)
jax.block_until_ready(state)
print("seconds a step:", (time.perf_counter() - began) / SOLVES)
