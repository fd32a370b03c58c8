"""A drive from arrays, whose LiDAR has no table."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import nerfjax
from nerfjax import InputError, Returns
from nerfjax.geometry import poses
from tests.data.logs.writers import ELEVATIONS, TOP, usual_drive, without_grids


def with_points(change):
    parts = without_grids(usual_drive())
    sweeps = [dataclasses.replace(x, returns=change(x, x.returns)) for x in parts["sweeps"]]
    return dataclasses.replace(usual_drive(), rig=parts["rig"], sweeps=sweeps)


def test_the_grid_is_measured_from_noisy_training_sweeps_with_gaps():
    random = np.random.default_rng(0)

    def spoilt(sweep, returns):
        points = returns.points + random.normal(0, 0.003, returns.points.shape) + (0, 0, sweep.held_out)
        kept = random.random(len(points)) < 0.8
        return Returns(points[kept], returns.intensities[kept])

    drive = with_points(spoilt)
    for lidar in (drive.rig.lidars["top"], drive.sweeps[2].lidar):
        np.testing.assert_allclose(lidar.elevations, ELEVATIONS, atol=1e-4)
        assert lidar.columns == TOP.columns
    assert drive.sweeps[2].lidar.time == 0.2


def test_numbered_beams_keep_their_places():
    beams = TOP.beams - 1 - usual_drive().sweeps[0].read().beams
    drive = with_points(lambda _, returns: returns._replace(beams=beams))
    np.testing.assert_allclose(drive.rig.lidars["top"].elevations, ELEVATIONS[::-1], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sweep, points: poses.transform(sweep.lidar.world_from_lidar, points), "the world's frame"),
        (lambda _, points: poses.transform(TOP.world_from_lidar, points), "the vehicle's frame"),
        (lambda _, points: 1000 * points, "in metres"),
        (lambda _, points: 0 * points, "no training sweep has returns"),
    ],
)
def test_measuring_hides_no_mistake(change, message):
    with pytest.raises(InputError, match=message):
        with_points(lambda sweep, returns: returns._replace(points=change(sweep, returns.points)))


def test_it_is_inspected_and_overlaid_from_python(tmp_path, capsys):
    drive = usual_drive()
    nerfjax.inspect(drive, tmp_path, frames=1)
    printed = capsys.readouterr().out
    assert "12 beams by 240 columns" in printed and "id b2c3, car" in printed
    overlay = np.asarray(nerfjax.draw_overlay(drive, drive.frames[0]))
    assert overlay.any() and (overlay == np.asarray(Image.open(min(tmp_path.glob("*.png"))))).all()
