"""The sensors against physics, on scenes made by hand."""

import dataclasses

import jax
import numpy as np
import pytest

from nerfjax.driving.camera import render_camera
from nerfjax.driving.lidar import render_lidar
from nerfjax.driving.sky import Sky
from nerfjax.driving.snapshot import Bodies, Slots, Snapshot
from nerfjax.geometry import poses, rotations
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.splat.gaussians import Gaussians

photograph = jax.jit(lambda *arguments: render_camera(*arguments, capacity=1024))
scan = jax.jit(lambda *arguments: render_lidar(*arguments, capacity=1024))
STILL = np.zeros(6)


def slots(means, scales, opacity_logit, turns=(0.0, 0, 0)):
    count = len(means)
    quats = np.broadcast_to(rotations.from_vector(np.asarray(turns)), (count, 4))
    log_scales = np.tile(np.log(scales), (count, 1))
    return Slots.of(Gaussians(means, quats, log_scales, np.full(count, opacity_logit), np.ones((count, 1, 3))), 1)


def background(splats):
    bodies = Bodies(np.eye(4)[None], STILL[None], np.array([True]), np.array([0]))
    return Snapshot(splats, np.array([0]), bodies, Sky(np.zeros((2, 2, 3)), np.eye(3)))


def at(position):
    return poses.from_parts(np.eye(3), np.asarray(position, float))


@pytest.mark.parametrize("mover", ["camera", "actor"])
def test_the_shutter_matches_many_sharp_frames(mover):
    camera = Camera(np.eye(4), np.array([40.0, 40, 16, 12]), 32, 24)
    street, dot = (
        background(slots(np.array([[0.0, 0, -9]]), (1, 1, 1), 0.0)),
        slots(np.zeros((1, 3)), (0.2, 0.4, 0.2), 0.0),
    )
    place, velocity = np.array([0.2, 0.6, 5]), np.array([14.0, -2, 3])

    def sharp(delay):
        return photograph(street.with_body(dot, at(place + velocity * delay), STILL, True, 7), camera, STILL)

    readout, exposure, delays = 0.06, 0.04, np.arange(-20, 21) / 400
    frames = np.array([sharp(delay).rgb for delay in delays])
    opened = delays[:, None] - readout * ((np.arange(24) + 0.5) / 24 - 0.5)
    shares = np.clip((exposure / 2 - np.abs(opened)) * 400 + 0.5, 0, 1) / (400 * exposure)
    expected = np.einsum("ty,tyxc->yxc", shares, frames)

    twist = np.append(velocity, [0, 0, 0])
    scene = street.with_body(dot, at(place), twist if mover == "actor" else STILL, True, 7)
    slow = dataclasses.replace(camera, readout=np.array([0, readout]), exposure_time=exposure)
    drawn = photograph(scene, slow, -twist if mover == "camera" else STILL)
    assert np.abs(drawn.rgb - expected).max() < 0.02 < np.abs(sharp(0).rgb - expected).max() / 5


def test_lidar_ranges_are_those_of_each_rays_own_time_on_both_sides_of_the_seam():
    """It drives away from a wall, which it faces as a turn begins and again as it ends, and past a moving board."""
    wall = slots(np.array([[-10.0, y, 0] for y in np.linspace(-6, 6, 31)]), (1e-3, 0.4, 2), 3.0)
    board = slots(np.array([[x, 0.0, 0] for x in np.linspace(-1, 1, 9)]), (0.3, 1e-3, 2), 3.0)
    scene = background(wall).with_body(board, at([0, 8, 0]), np.array([0, 4.0, 0, 0, 0, 0]), True, 7)
    lidar = Lidar(np.eye(4), np.radians([2.0, 0, -3]), 128)
    ranges, _, drops, instances, _ = map(np.asarray, scan(scene, lidar, np.array([15.0, 0, 0, 0, 0, 0])))

    (x, y, _), delays = np.moveaxis(lidar.directions(), -1, 0), lidar.delays(lidar.azimuths)
    behind, left, ahead = x < -0.9, instances == 7, x > 0.5
    assert behind[:, [0, -1]].all() and ranges[1, -1] - ranges[1, 0] == pytest.approx(1.5, abs=0.03)
    np.testing.assert_allclose(ranges[behind], ((10 + 15 * delays) / -x)[behind], atol=0.04)
    assert left.sum() > 12 and (y[left] > 0.95).all()
    np.testing.assert_allclose(ranges[left], ((8 + 4 * delays) / y)[left], atol=0.04)
    assert drops[behind].max() < 0.1 and (drops[ahead] == 1).all() and (ranges[ahead] == lidar.max_range).all()
