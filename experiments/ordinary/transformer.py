"""A small language model in Flax. It is healthy. `--fault` saves a checkpoint every tenth step, on the main thread."""

import argparse
import functools
import tempfile
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
WIDTH, WORDS, STEPS = 64 * args.scale, 256, 62


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += nn.SelfAttention(4, dtype=jnp.bfloat16)(nn.LayerNorm()(x))
        hidden = nn.gelu(nn.Dense(4 * WIDTH, dtype=jnp.bfloat16)(nn.LayerNorm()(x)))
        return x + nn.Dense(WIDTH, dtype=jnp.bfloat16)(hidden)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        return nn.Dense(WORDS)(Block()(Block()(nn.Embed(WORDS, WIDTH)(tokens))))


model, optimizer = Transformer(), optax.adamw(1e-3)
text = jax.random.randint(jax.random.key(0), (8 * args.scale, 48 * args.scale + 1), 0, WORDS)


def loss(params: Any) -> jax.Array:
    logits = model.apply(params, text[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, text[:, 1:]).mean()


@functools.partial(jax.jit, donate_argnums=(0, 1))
def train_step(params: Any, state: Any) -> tuple[Any, Any]:
    updates, state = optimizer.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


def save_checkpoint(tree: Any) -> None:
    with tempfile.TemporaryFile() as file:
        np.savez(file, *jax.tree.leaves(jax.device_get(tree)))


params = jax.jit(model.init)(jax.random.key(1), text[:, :-1])
params, state = jax.block_until_ready(train_step(params, optimizer.init(params)))
began = time.perf_counter()
for step in range(STEPS):
    params, state = train_step(params, state)
    if args.fault and step % 10 == 5:
        save_checkpoint((params, state))
jax.block_until_ready(params)
print("seconds a step:", (time.perf_counter() - began) / STEPS)
