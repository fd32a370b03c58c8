"""Metropolis chains for a logistic regression. `--fault` tempers by a static argument, so each step compiles."""

import argparse
import functools
import time

import jax
import jax.numpy as jnp

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
CHAINS, FEATURES, STEPS = 256 * args.scale, 32, 4 if args.fault else 100


def log_density(weights: jax.Array, data: jax.Array) -> jax.Array:
    return jax.nn.log_sigmoid(data @ weights).sum() - (weights**2).sum() / 2


@functools.partial(jax.jit, static_argnums=4 if args.fault else ())
def metropolis(key: jax.Array, step: int, chains: jax.Array, data: jax.Array, heat: float) -> jax.Array:
    move, accept = jax.random.split(jax.random.fold_in(key, step))
    proposed = chains + 0.05 * jax.random.normal(move, chains.shape)
    density = jax.vmap(log_density, (0, None))
    gain = (density(proposed, data) - density(chains, data)) / heat
    return jnp.where((jnp.log(jax.random.uniform(accept, gain.shape)) < gain)[:, None], proposed, chains)


key = jax.random.key(0)
data = jax.random.normal(key, (2048 * args.scale**2, FEATURES))
chains = metropolis(key, STEPS, jnp.zeros((CHAINS, FEATURES)), data, 3.0).block_until_ready()
began = time.perf_counter()
for step in range(STEPS):
    chains = metropolis(key, step, chains, data, 2 - step / STEPS)
chains.block_until_ready()
print("seconds a step:", (time.perf_counter() - began) / STEPS)
