import dataclasses

import jax
import numpy as np
import pytest

import nerfjax
from nerfjax.data.demo import demo_capture
from nerfjax.data.feed import Feed, sample_views
from nerfjax.geometry.lens import distort
from nerfjax.method import Setup, TrainState
from nerfjax.nerf.config import NerfConfig, with_defaults
from nerfjax.nerf.coverage import covered_cells
from nerfjax.nerf.method import NerfMethod
from nerfjax.nerf.volume import UNBOUNDED_REACH, Volume, lattice_for, place_volume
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
    slopes = (batch.rays.directions[:2] / batch.rays.directions[2]).T
    pixels = distort(camera, slopes) * camera.intrinsics[:2] + camera.intrinsics[2:]
    assert pixels == pytest.approx(batch.target[:2].T * 255 / 16 + 0.5, abs=0.01)
    assert (batch.valid == (pixels[:, 0] < 12)).all()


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
