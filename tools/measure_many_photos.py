"""Trains briefly on captures of many large photos, and prints each one's loading time and peak host memory.

The photos are hard links to a few JPEGs, so they take no room. Flags after `--` go to `nerfjax train`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image

WIDTH, HEIGHT = 1920, 1080
DISTINCT_PHOTOS = 4


def write_capture(folder: Path, count: int) -> None:
    """`count` training photos from a ring of cameras, and one that is held out."""
    rng, frames = np.random.default_rng(0), []
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, count + 1)):
        photo = folder / f"{index}.jpg"
        if index < DISTINCT_PHOTOS:
            blotches = Image.fromarray(rng.integers(0, 256, (HEIGHT // 16, WIDTH // 16, 3), np.uint8))
            blotches.resize((WIDTH, HEIGHT)).save(photo, quality=90)
        else:
            photo.hardlink_to(folder / f"{index % DISTINCT_PHOTOS}.jpg")
        cos, sin = np.cos(angle), np.sin(angle)
        pose = [[cos, 0, sin, 4 * sin], [0, 1, 0, 0], [-sin, 0, cos, 4 * cos], [0, 0, 0, 1]]
        frames.append({"file_path": photo.name, "transform_matrix": pose})
    document = {"camera_angle_x": 1.0, "frames": frames, "test_filenames": ["0.jpg"]}
    (folder / "transforms.json").write_text(json.dumps(document))


def measure(count: int, train_flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_capture(folder, count)
        command = [sys.executable, "-m", "nerfjax", "train", f"--data={folder}", f"--out={folder / 'run'}"]
        _, status, usage = os.wait4(subprocess.Popen([*command, *train_flags], stdout=sys.stderr).pid, 0)
        if status:
            sys.exit(f"Training on {count:,} photos failed.")
        seconds = json.loads((folder / "run/metrics.json").read_text())["load_seconds"]
    return f"{count:,} photos: {seconds:.1f} s of loading, {usage.ru_maxrss / 2**20:.2f} GiB of host memory at most"


def main(arguments: list[str]) -> None:
    for count in flags.FLAGS.counts:
        print(measure(int(count), arguments[1:]), flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("counts", "300,3000", "How many photos each capture has.")
    app.run(main)
