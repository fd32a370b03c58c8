"""What is each part of the drive method worth? Trains demo-street with each off in turn, and scores against the truth.

    python -m experiments.drive_ablations --out=runs/ablations [--steps=3000] [--runs=whole,actors]

The log is blurred, has a rolling shutter and noisy poses. The truth is sharp, and only held-out frames are scored.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
from absl import app, flags, logging

import nerfjax
from nerfjax.data.capture import Capture
from nerfjax.data.demo.street import Street, StreetConfig
from nerfjax.geometry import poses, rotations
from nerfjax.methods.drive.config import DriveConfig, Parts
from nerfjax.methods.drive.start.traffic import is_parked
from nerfjax.methods.drive.trained import Drive

STREET = StreetConfig(blur=0.03, rolling_shutter=0.05, pose_noise=0.1)
SHOWN_BY = {
    "actors": "moving actors, dB",
    "deformation": "pedestrian, dB",
    "shutter": "sharp views, dB",
    "lidar": "depth error, m",
    "refinement": "position error, m",
}


def without(part: str, config: DriveConfig) -> DriveConfig:
    return config if part == "whole" else dataclasses.replace(config, parts=Parts(**{part: False}))


def score(drive: Drive, street: Street, capture: Capture) -> dict[str, float]:
    """PSNR is over all the pixels of its kind, and depth error is their median."""
    moving = [actor.instance for actor in street.actors if not is_parked(actor)]
    walking = [actor.instance for actor in street.actors if actor.deforming]
    squares, instances, depth_errors, pose_errors = [], [], [], []
    for frame in capture.held_out_frames:
        true, camera = street.true_camera(frame), drive.refined(frame.camera)
        rgb, depth, ids = street.photograph(true, sharp=True)
        drawn = drive.render(dataclasses.replace(camera, readout=np.zeros(2), exposure_time=0.0))
        squares.append(np.square(np.clip(drawn.rgb, 0, 1) - rgb / 255).mean(axis=-1))
        instances.append(ids)
        depth_errors.append(np.abs(np.asarray(drawn.depth) - depth)[depth > 0])
        pose_errors.append(poses.compose(poses.invert(true.world_from_camera), camera.world_from_camera))

    def psnr(among: list[int] | None) -> float:
        return float(-10 * np.log10(np.mean(squares, where=True if among is None else np.isin(instances, among))))

    def rms(vectors: np.ndarray) -> float:
        return float(np.sqrt(np.square(vectors).sum(axis=1).mean()))

    errors = np.array(pose_errors)
    return {
        "moving actors, dB": psnr(moving),
        "pedestrian, dB": psnr(walking),
        "sharp views, dB": psnr(None),
        "depth error, m": float(np.median(np.concatenate(depth_errors))),
        "position error, m": rms(errors[:, :3, 3]),
        "rotation error, degrees": rms(np.degrees(rotations.to_vector(rotations.from_matrix(errors[:, :3, :3])))),
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    given, out = flags.FLAGS, Path(flags.FLAGS.out)
    street = Street.build(dataclasses.replace(STREET, seed=given.seed))
    capture, config = street.capture(), nerfjax.TrainConfig(steps=given.steps, seed=given.seed)
    for part in given.runs:
        run = nerfjax.train(
            capture, out / part, config, without(part, DriveConfig(max_splats=given.max_splats)), resume=True
        )
        (out / f"{part}.json").write_text(json.dumps(score(run.scene(), street, capture), indent=2))

    scores = {path.stem: json.loads(path.read_text()) for path in out.glob("*.json")}
    print(f"{'Part':12}{'Measure':20}{'With':>8}{'Without':>9}")
    for part, measure in SHOWN_BY.items():
        if {"whole", part} <= scores.keys():
            print(f"{part:12}{measure:20}{scores['whole'][measure]:8.3f}{scores[part][measure]:9.3f}")


if __name__ == "__main__":
    flags.DEFINE_string("out", None, "The folder for the runs and their scores.", required=True)
    flags.DEFINE_integer("steps", None, "Of each run. Default: by device.")
    flags.DEFINE_integer("max_splats", None, "Of each run. Default: by device.")
    flags.DEFINE_integer("seed", 0, "Seeds the planted pose error, and training.")
    flags.DEFINE_list("runs", ["whole", *SHOWN_BY], "Which to train: the whole method, or the part to switch off.")
    app.run(main)
