"""Adam for a field. Passing over the hash table takes much of a step, so the table's moments are kept in 16 bits."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from nerfjax.method import Arrays


def field_optimizer(schedule: optax.Schedule, b1: float, b2: float) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(b1, b2, eps=1e-15)

    def start(params: Arrays) -> Any:
        return adam.init({name: x.astype(jnp.bfloat16) if name == "table" else x for name, x in params.items()})

    def update(gradients: Arrays, state: Any, _: Any = None) -> tuple[Any, Any]:
        wide = state._replace(mu=optax.tree.cast(state.mu, jnp.float32), nu=optax.tree.cast(state.nu, jnp.float32))
        change, wide = adam.update(gradients, wide)
        return change, jax.tree.map(lambda new, old: new.astype(old.dtype), wide, state)

    narrow = optax.GradientTransformation(start, update)  # type: ignore[arg-type]
    return optax.chain(narrow, optax.scale_by_learning_rate(schedule))
