"""Generates tokens one by one, with two jitted calls for each. `--fault` does not donate the cache of keys."""

import argparse
import functools
import time

import jax
import jax.numpy as jnp

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
WIDTH, BATCH, LENGTH, WORDS, LAYERS, STEPS = 128 * args.scale, 16 * args.scale, 256 * args.scale, 4096, 4, 200


@functools.partial(jax.jit, donate_argnums=() if args.fault else 1)
def decode(
    weights: dict[str, jax.Array], caches: list[jax.Array], tokens: jax.Array, position: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    x, updated = weights["embedding"][tokens], []
    for matrix, cache in zip(weights["layers"], caches, strict=True):
        with jax.named_scope("attention"):
            keys = jax.lax.dynamic_update_index_in_dim(cache, x, position, 1)
            scores = jnp.einsum("bd,bld->bl", x, keys) / WIDTH**0.5
            x += jnp.einsum("bl,bld->bd", jax.nn.softmax(scores, where=jnp.arange(LENGTH) <= position), keys)
        with jax.named_scope("feed_forward"):
            x = jnp.tanh(x @ matrix)
        updated.append(keys)
    return x @ weights["embedding"].T, updated


@jax.jit
def sample(logits: jax.Array, position: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.random.categorical(jax.random.fold_in(jax.random.key(0), position), logits), position + 1


shapes = {"embedding": (WORDS, WIDTH), "layers": (LAYERS, WIDTH, WIDTH)}
weights = {name: jax.random.normal(jax.random.key(1), shape, jnp.bfloat16) / 32 for name, shape in shapes.items()}
caches = [jnp.zeros((BATCH, LENGTH, WIDTH), jnp.bfloat16) for _ in range(LAYERS)]
tokens, position = jnp.zeros(BATCH, jnp.int32), jnp.int32(0)
for step in range(-2, STEPS):
    if step == 0:
        tokens.block_until_ready()
        began = time.perf_counter()
    logits, caches = decode(weights, caches, tokens, position)
    tokens, position = sample(logits, position)
tokens.block_until_ready()
print("seconds a step:", (time.perf_counter() - began) / STEPS)
