"""One large matrix product in bfloat16, again and again. `--fault` asks for full float32."""

import argparse
import time

import jax
import jax.numpy as jnp

parser = argparse.ArgumentParser()
parser.add_argument("--fault", action="store_true")
parser.add_argument("--scale", type=int, default=1)
args = parser.parse_args()
SIDE, STEPS = 1024 * args.scale, 40 if args.fault else 300


@jax.jit
def multiply(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision="highest" if args.fault else None)


left, right = jax.random.normal(jax.random.key(0), (2, SIDE, SIDE), jnp.float32 if args.fault else jnp.bfloat16)
multiply(left, right).block_until_ready()
began = time.perf_counter()
for _ in range(STEPS):
    result = multiply(left, right)
result.block_until_ready()
seconds = (time.perf_counter() - began) / STEPS
print("seconds a step:", seconds)
print("flops a second:", 2 * SIDE**3 / seconds)
