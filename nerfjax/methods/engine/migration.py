"""The Gaussians' state as run formats 1 to 3 saved it: flat for `splat`, and with one optimiser for a drive's slots."""

import itertools

from nerfjax.gaussians.pool import Slots
from nerfjax.method import Arrays

_RENAMED = {"screen_shift": "screen", "body_of_block": "nodes", "pace": "rate_scales"}


def migrated(saved: Arrays) -> Arrays:
    params, aux = ({_RENAMED.get(name, name): x for name, x in saved[part].items()} for part in ("params", "aux"))
    notes = {
        "pull": "position_gradient" if "slots" in params else "screen_gradient",
        "sightings": "sightings",
        "road": "road",
    }
    aux["notes"] = {new: aux.pop(old) for old, new in notes.items() if old in aux}
    aux.pop("used", None)  # An unused slot's opacity says so.
    aux.pop("half_hidden", None)  # No vehicle is mirrored any more.
    params = params if "slots" in params else {"slots": params}

    return saved | {"params": params, "aux": aux, "opt_state": _moments(saved.get("opt_state", {}))}


def _moments(old: Arrays) -> Arrays:
    """Under the names of both sparse Adam's state and optax's, of which the method reads one."""
    new = dict(old)
    for field, moment in itertools.product(Slots._fields, ("mu", "nu")):
        for name, count in (f"slots-0-{moment}-{field}", "slots-0-count"), (f"{field}-0-{moment}", f"{field}-0-count"):
            if name in old:
                new |= dict.fromkeys((f"slots-{field}-{part}{moment}" for part in ("", "0-")), old[name])
                new |= dict.fromkeys((f"slots-{field}-{part}count" for part in ("", "0-", "1-")), old[count])
    return new
