"""How close is a simulated edit of `demo-street` to the same edit, ray-traced? Scored at the held-out frames' times.

python -m experiments.simulation_truth --run=runs/street [--pictures=docs/images]
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging

from nerfjax.data.demo.street import Street, StreetConfig
from nerfjax.data.drive import is_held_out
from nerfjax.geometry import poses
from nerfjax.simulation.output.preview import thumbnail
from nerfjax.simulation.scenario import worked_scenarios
from nerfjax.simulation.simulator import Simulator
from nerfjax.training.record import Record
from nerfjax.training.run import Run

MOVED, MOVE = 0, (-2.0, -1.0, 0.0)


def edits(street: Street) -> dict[str, tuple[dict[str, Any], Street]]:
    """Each as a scenario, and as the street that it should look like. The latter owes nothing to the simulator."""
    actors = list(street.actors)
    actors[MOVED] = dataclasses.replace(actors[MOVED], trajectory=actors[MOVED].trajectory.mounted(poses.mount(MOVE)))
    shifted = street.ego.mounted(poses.mount((0, 2, 0)))
    return {
        "no edit": ({}, street),
        "2 m lane shift": ({"ego": {"shift": 2}}, dataclasses.replace(street, ego=shifted)),
        "moved actor": ({"actors": [{"id": MOVED, "move": MOVE}]}, dataclasses.replace(street, actors=actors)),
    }


def score(simulator: Simulator, truth: Street) -> dict[str, float]:
    """PSNR is averaged over images; the actor's is over all its pixels. Ranges count where both have an echo."""
    errors, on_actor, misses, agreed = [], [], [], []
    for time in (time for number, time in enumerate(truth.times) if is_held_out(number)):
        seen = simulator.step(time)
        for name, photo in seen.cameras.items():
            true = truth.photograph(truth.rig.camera(name, truth.ego, time))
            squared = (np.asarray(photo.rgb) / 255 - true.rgb / 255) ** 2
            errors.append(squared.mean())
            on_actor.append(squared[true.instances == MOVED + 1])
        for name, turn in seen.lidars.items():
            ours, theirs = np.asarray(turn.ranges), truth.scan(truth.rig.lidar(name, truth.ego, time)).ranges
            misses.append(np.abs(ours - theirs)[(ours > 0) & (theirs > 0)])
            agreed.append((ours > 0) == (theirs > 0))
    return {
        "PSNR": float(np.mean(-10 * np.log10(errors))),
        f"PSNR on actor {MOVED}": float(-10 * np.log10(np.concatenate(on_actor).mean())),
        "median range error (m)": float(np.median(np.concatenate(misses))),
        "rays that agree on an echo": float(np.mean(agreed)),
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax has much to say.
    run = Run(flags.FLAGS.run)
    if flags.FLAGS.pictures:
        Path(flags.FLAGS.pictures).mkdir(parents=True, exist_ok=True)
    street = Street.build(StreetConfig.parse(Record.read(run.folder).data or ""))
    print(street.config.source)
    for name, (scenario, truth) in edits(street).items():
        print(f"{name}:", ", ".join(f"{key} {x:.3f}" for key, x in score(Simulator(run, scenario), truth).items()))
    for name in worked_scenarios() if flags.FLAGS.pictures else ():
        simulator = Simulator(run, name)
        picture = thumbnail(simulator.step(simulator.times[len(simulator.times) * 2 // 5]))
        picture.save(Path(flags.FLAGS.pictures, f"scenario_{name}.jpg"), quality=85)


if __name__ == "__main__":
    flags.DEFINE_string("run", None, "Trained on demo-street, without pose noise.", required=True)
    flags.DEFINE_string("pictures", None, "A folder for a picture of each worked scenario.")
    app.run(main)
