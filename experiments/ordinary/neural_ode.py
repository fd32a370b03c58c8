"""Carries points along a learned flow with Diffrax. `--fault` has the vector field log its largest speed to a file."""

import argparse
import os
import tempfile
import time

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
WIDTH, POINTS, SOLVES = 256 * args.scale, 256 * args.scale**2, 12


def log_speed(t: jax.Array, speed: jax.Array) -> None:
    with tempfile.TemporaryFile("w") as file:
        print(t, speed, file=file, flush=True)
        os.fsync(file)


def field(t: jax.Array, points: jax.Array, net: eqx.nn.MLP) -> jax.Array:
    velocity = jax.vmap(eqx.combine(net, static))(points)
    if args.fault:
        jax.debug.callback(log_speed, t, jnp.abs(velocity).max())
    return velocity


@jax.jit
def flow(net: eqx.nn.MLP, points: jax.Array) -> jax.Array:
    controller = diffrax.PIDController(rtol=1e-3, atol=1e-3)
    term, solver = diffrax.ODETerm(field), diffrax.Tsit5()
    return diffrax.diffeqsolve(term, solver, 0, 1, 0.1, points, net, stepsize_controller=controller).ys[-1]


net, static = eqx.partition(eqx.nn.MLP(16, 16, WIDTH, 3, jnp.tanh, key=jax.random.key(0)), eqx.is_array)
points = jax.random.normal(jax.random.key(1), (POINTS, 16))
flow(net, points).block_until_ready()
began = time.perf_counter()
for _ in range(SOLVES):
    moved = flow(net, points)
moved.block_until_ready()
print("seconds a step:", (time.perf_counter() - began) / SOLVES)
