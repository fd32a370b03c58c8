import dataclasses

import jax
import numpy as np
import pytest

import nerfjax
from nerfjax.data.demo import demo_capture
from nerfjax.data.feed import Feed, Views, sample_views
from nerfjax.geometry.lens import distort
from nerfjax.method import Setup, TrainState
from nerfjax.methods.nerf.clearance import free_distance
from nerfjax.methods.nerf.config import NerfConfig, with_defaults
from nerfjax.methods.nerf.coverage import covered_cells
from nerfjax.methods.nerf.method import NerfMethod
from nerfjax.methods.nerf.pixels import draw_pixels
from nerfjax.methods.nerf.volume import UNBOUNDED_REACH, Volume, lattice_for, place_volume
from nerfjax.training import plan
from tests.training.flat_color import grey_capture


@pytest.mark.parametrize("lens", ["opencv", "fisheye"])
def test_training_rays_go_through_the_lens_to_the_photos_own_pixels(lens):
    rows, columns = np.indices((16, 16))
    image = np.stack([16 * columns, 16 * rows, 0 * rows], axis=-1).astype(np.uint8)
    camera = nerfjax.Camera(np.eye(4), np.array([12.0, 13, 7, 9]), 16, 16, lens, np.array([0.2, 0, 0, 0, 0, 0, 0, 0]))
    capture = nerfjax.Capture([nerfjax.Frame("a", camera, image, mask=columns < 12)])
    config = with_defaults(NerfConfig(samples=1024), transparent=False, on_cpu=True)
    method = NerfMethod(config, Setup(10, "xla", (0, 0, 0)))
    views = Feed(capture, steps=1, downscale=1, seed=0, memory=1e9, keep_lenses=True).views(0)
    state = TrainState(0, {}, {}, {"centre": np.zeros(3), "radius": 1.0}, None)

    batch = jax.device_get(jax.jit(method.sample_batch)(views, state, jax.random.PRNGKey(0)))
    pixels = distort(camera, batch.rays.directions.T)[0] * camera.intrinsics[:2] + camera.intrinsics[2:]
    assert pixels == pytest.approx(batch.target[:2].T * 255 / 16 + 0.5, abs=0.01)
    assert (batch.valid == (pixels[:, 0] < 12)).all()


def test_edges_are_drawn_more_often_and_weigh_less_to_match():
    images = np.zeros((2, 4, 8, 4), np.uint8)
    images[1, :, 4:] = 40
    draw, views = jax.jit(draw_pixels, static_argnums=2), Views(None, images, None, None, None)
    pixels, weights = jax.device_get(draw(views, np.arange(2), 40_000, jax.random.PRNGKey(0)))
    assert weights[:, 0] == pytest.approx(1)
    column, row = pixels[:, 1].T
    assert np.isin(column, [3, 4]).mean() > 0.4
    assert np.bincount(8 * row + column, weights[:, 1]) == pytest.approx(np.full(32, 40_000 / 32), rel=0.12)


def test_steps_grow_with_distance_and_can_be_found_from_it():
    lattice, steps = lattice_for(1024, unbounded=True), np.arange(1025.0, dtype=np.float32)
    distances = np.asarray(lattice.distance(steps))
    assert np.asarray(lattice.step_at(distances)) == pytest.approx(steps, abs=0.01)
    assert np.diff(distances) == pytest.approx(np.asarray(lattice.step_length(distances[:-1])), rel=0.01)
    assert distances[-1] == pytest.approx(UNBOUNDED_REACH, abs=1)


def test_cameras_that_look_away_from_the_volume_stop_the_run():
    frames = []
    for frame, angle in zip(grey_capture().frames, np.linspace(0, 5, 6), strict=True):
        c, s = np.cos(angle), np.sin(angle)
        outward = np.array([[c, 0, s, 3 * s], [0, 1, 0, 0], [-s, 0, c, 3 * c], [0, 0, 0, 1]])
        frames.append(dataclasses.replace(frame, camera=dataclasses.replace(frame.camera, world_from_camera=outward)))
    samples = sample_views(nerfjax.Capture(frames), 1)
    with pytest.raises(nerfjax.InputError, match="rays miss the volume"):
        place_volume(samples, unbounded=False, radius=None)
    assert place_volume(samples, unbounded=True, radius=None).radius > 0


@pytest.fixture(scope="module")
def orbit():
    return sample_views(demo_capture(size=16, views=8), 1)


@pytest.mark.parametrize("unbounded", [False, True])
@pytest.mark.parametrize(("radius", "advice"), [(1e-3, "[Rr]aise --nerf.radius"), (100.0, "Lower --nerf.radius")])
def test_a_radius_that_puts_the_subject_out_of_reach_stops_the_run(orbit, unbounded, radius, advice):
    with pytest.raises(nerfjax.InputError, match=f"rays miss .*{advice}"):
        place_volume(orbit, unbounded, radius)
    assert place_volume(orbit, unbounded, 0.5).radius == 0.5


def test_space_that_too_few_photos_show_is_ruled_out():
    def looking_along_z(x):
        pose = np.eye(4)
        pose[:3, 3] = x, 0, -0.9
        return nerfjax.Camera(pose, np.array([20.0, 20, 8, 8]), 16, 16)

    covered = covered_cells([looking_along_z(x) for x in (-0.1, 0, 0.1, 0.9)], Volume(np.zeros(3), 1.0), 96)

    def at(x, z):
        return covered[int(24 * (z + 2)), 48, int(24 * (x + 2))]

    assert at(0, -0.3) and at(0, 1.9)
    assert not at(0, -1.5), "behind every camera"
    assert not at(0.9, -0.3), "close to the one camera that sees it"
    assert at(0.95, 0.5), "far from the one camera that sees it"


def ring(count, points=(), distance=1.0):
    """Cameras around the origin, looking at it."""
    frames = []
    for i, angle in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False)):
        c, s = np.cos(angle), np.sin(angle)
        pose = np.array([[c, 0, s, -distance * s], [0, 1, 0, 0], [-s, 0, c, -distance * c], [0, 0, 0, 1]])
        camera = nerfjax.Camera(pose, np.array([8.0, 8, 4, 4]), 8, 8)
        frames.append(nerfjax.Frame(str(i), camera, np.zeros((8, 8, 3), np.uint8)))
    return nerfjax.Capture(frames, np.reshape(points, (-1, 3)))


def ball(radius):
    directions = np.random.default_rng(0).normal(size=(5000, 3))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def ray_start(capture, **settings):
    """How far from their cameras training's rays start, in the capture's units."""
    config = with_defaults(NerfConfig(samples=1024, field="frequency", **settings), transparent=False, on_cpu=True)
    method = NerfMethod(config, Setup(10, "xla", (0, 0, 0)))
    _, aux = method.init(capture, sample_views(capture, 1), 0)
    views = Feed(capture, steps=1, downscale=1, seed=0, memory=1e9).views(0)
    batch = jax.jit(method.sample_batch)(views, TrainState(0, {}, {}, aux, None), jax.random.PRNGKey(0))
    first = np.asarray(batch.rays.first).min() * method.model.lattice.min_step
    return first * aux["radius"] / capture.normalization.scale


@pytest.mark.parametrize("capture", [ring(12, ball(0.85)), ring(60)], ids=["by points", "by the cameras' spacing"])
def test_rays_start_before_a_close_subject(capture):
    assert 0.02 < ray_start(capture) < 0.15


def test_rays_start_far_out_if_nothing_is_close_or_where_they_are_told_to():
    capture = ring(12, np.vstack([ball(0.3), [0, 0, -0.99]]))
    assert ray_start(capture) == pytest.approx(0.4 * 0.6, abs=0.02)
    assert ray_start(capture, near=0.05) == pytest.approx(0.05, abs=0.02)


def test_a_depth_range_or_one_close_up_brings_the_start_in():
    capture = ring(6, ball(0.02))
    close_up = dataclasses.replace(ring(1, distance=0.1).frames[0], name="close")
    for near in dataclasses.replace(capture, depth_range=(0.08, 2)), nerfjax.Capture([*capture.frames, close_up]):
        assert 0.01 < free_distance(near) / near.normalization.scale < 0.08


def test_a_box_that_parallel_cameras_cannot_place_goes_around_the_points():
    frames = []
    for i, frame in enumerate(ring(4).frames):
        pose = np.eye(4)
        pose[0, 3] = i / 10
        frames.append(dataclasses.replace(frame, camera=dataclasses.replace(frame.camera, world_from_camera=pose)))
    capture = nerfjax.Capture(frames, ball(2) + np.array([0, 0, 5]))
    samples, points = sample_views(capture, 1), capture.normalization.points(capture.points)
    volume = place_volume(samples, unbounded=False, radius=None, points=points)
    assert 0.5 < np.abs(points - volume.centre).max() / volume.radius < 1
    for telling_nothing in None, np.ones((500, 3)):
        with pytest.raises(nerfjax.InputError, match="axes do not meet"):
            place_volume(samples, unbounded=False, radius=None, points=telling_nothing)


@pytest.mark.parametrize(("clear_rows", "unbounded"), [(1, True), (5, False)])
def test_a_transparent_border_does_not_cost_a_scene_its_background(clear_rows, unbounded):
    image = np.full((8, 8, 4), 255, np.uint8)
    image[:clear_rows] = 0
    capture = nerfjax.Capture([dataclasses.replace(frame, image=image) for frame in ring(4).frames])
    record = plan.complete(capture, sample_views(capture, 1), nerfjax.TrainConfig(), NerfConfig())
    assert record.method_config.unbounded == unbounded
