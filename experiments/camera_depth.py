"""How close is a camera's depth to the ray-traced truth of `demo-street`, at its held-out frames?

    python -m experiments.camera_depth --out=runs/depth [--steps=450] [--streets=walls=white,sky=evening]

It trains one run for each of the street's settings.
"""

from pathlib import Path

import numpy as np
from absl import app, flags, logging

import nerfjax
from nerfjax.data.capture import Capture
from nerfjax.data.demo.street import NAME, Street, StreetConfig
from nerfjax.methods.drive.trained import Drive

STREETS = ["sky=clear", "walls=white", "sky=overcast", "sky=evening"]


def score(drive: Drive, street: Street, capture: Capture) -> dict[str, float]:
    """A surface that gets no depth is wrong by all of its own."""
    pairs = []
    for frame in capture.held_out_frames:
        drawn = drive.render(drive.refined(frame.camera))
        truth = street.photograph(street.true_camera(frame), sharp=True).depth
        pairs.append(np.stack([np.where(np.asarray(drawn.alpha) > 0.5, drawn.depth, 0), truth]).reshape(2, -1))
    ours, true = np.hstack(pairs)
    errors, surface = np.abs(ours - true), true > 0
    return {
        "median error (m)": float(np.median(errors[surface])),
        "within 5%": float(np.mean(errors[surface] < 0.05 * true[surface])),
        "surfaces with no depth": float(np.mean(ours[surface] == 0)),
        "sky with a depth": float(np.mean(ours[~surface] > 0)),
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    given = flags.FLAGS
    for setting in given.streets:
        street = Street.build(StreetConfig.parse(f"{NAME}:{setting}"))
        capture, config = street.capture(), nerfjax.TrainConfig(steps=given.steps)
        run = nerfjax.train(capture, Path(given.out, setting), config, resume=True, show_progress=False)
        print(setting, *(f"{name}: {x:.3f}" for name, x in score(run.scene(), street, capture).items()), sep="; ")


if __name__ == "__main__":
    flags.DEFINE_string("out", None, "The folder for the runs.", required=True)
    flags.DEFINE_integer("steps", 450, "Of each run.")
    flags.DEFINE_list("streets", STREETS, "A setting of demo-street for each run.")
    app.run(main)
