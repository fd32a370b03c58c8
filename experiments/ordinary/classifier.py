"""A classifier in Equinox, evaluated every twentieth step. `--fault` fills the confusion matrix in a Python loop."""

import argparse
import time
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
WIDTH, BATCH, CLASSES, STEPS = 256 * args.scale, 256 * args.scale**2, 10, 120


def loss(model: eqx.nn.MLP, x: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(eqx.combine(model, static))(x), labels).mean()


@jax.jit
def train_step(model: eqx.nn.MLP, state: Any, x: jax.Array, labels: jax.Array) -> tuple[eqx.nn.MLP, Any]:
    updates, state = optimizer.update(jax.grad(loss)(model, x, labels), state)
    return eqx.apply_updates(model, updates), state


@jax.jit
def predict(model: eqx.nn.MLP, x: jax.Array) -> jax.Array:
    return jax.vmap(eqx.combine(model, static))(x).argmax(-1)


@jax.jit
def count(confusion: jax.Array, labels: jax.Array, guesses: jax.Array) -> jax.Array:
    return confusion.at[labels, guesses].add(1)


def evaluate() -> np.ndarray | jax.Array:
    confusion = np.zeros((CLASSES, CLASSES), np.int32)
    for x, labels in batches[4:]:
        if args.fault:
            for label, guess in zip(np.asarray(labels), np.asarray(predict(model, x)), strict=True):
                confusion += np.outer(np.arange(CLASSES) == label, np.arange(CLASSES) == guess)
        else:
            confusion = count(confusion, labels, predict(model, x))
    return confusion


model, static = eqx.partition(eqx.nn.MLP(WIDTH, CLASSES, WIDTH, 3, jax.nn.gelu, key=jax.random.key(1)), eqx.is_array)
optimizer = optax.adam(1e-3)
batches = [(x, jnp.argmax(x[:, :CLASSES], -1)) for x in jax.random.normal(jax.random.key(0), (6, BATCH, WIDTH))]
model, state = train_step(model, optimizer.init(model), *batches[0])
scores = [jax.block_until_ready(evaluate())]
began = time.perf_counter()
for step in range(STEPS):
    model, state = train_step(model, state, *batches[step % 4])
    if step % 20 == 10:
        scores.append(evaluate())
jax.block_until_ready(state)
print("seconds a step:", (time.perf_counter() - began) / STEPS)
