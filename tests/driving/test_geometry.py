"""What a drive knows of depth, sky and ground before it trains, against the truth of demo-street."""

import dataclasses
import functools

import numpy as np
import pytest

import nerfjax
from experiments import camera_depth
from nerfjax.data.demo.street import Street, StreetConfig
from nerfjax.data.drive import Actor
from nerfjax.data.feed import sample_views
from nerfjax.geometry.trajectory import Trajectory
from nerfjax.method import Setup
from nerfjax.methods.drive import guides
from nerfjax.methods.drive.config import Parts
from nerfjax.methods.drive.method import DriveMethod
from nerfjax.methods.drive.start.ground import colors_on, fitted_ground, in_shade, traces
from nerfjax.methods.engine.distortion import distortion

CONFIG = nerfjax.DriveConfig(max_splats=2048, sh_degree=0, parts=Parts(tracking=False, refinement=False))
METHOD = DriveMethod(CONFIG, Setup(10, "xla", (0.0, 0.0, 0.0)))


@functools.cache
def started(settings, top_beam=15):
    """The street, its log, the first model, and the true depths of its training photos."""
    street = Street.build(StreetConfig.parse(f"demo-street:frames=8,cameras=1,width=96,height=64,{settings}"))
    lidar = dataclasses.replace(street.rig.lidars["top"], elevations=np.radians(np.linspace(top_beam, -25, 32)))
    street = dataclasses.replace(street, rig=dataclasses.replace(street.rig, lidars={"top": lidar}))
    log = street.capture().for_training()
    true = np.array([street.photograph(street.true_camera(frame)).depth for frame in log.frames])
    return street, log, METHOD.init(log, sample_views(log, 1, 1), 0), true


@pytest.mark.parametrize("case", [("walls=white", 2), ("sky=overcast",), ("sky=evening",)], ids=str)
def test_the_sky_is_told_from_walls_whatever_their_colours(case):
    *_, (_, aux), true = started(*case)
    guide = aux.guides.depths[:-1]
    assert (guide[true == 0] == guides.SKY).mean() > 0.3
    assert (guide[true > 0] == guides.SKY).mean() < 0.005 and (guide[true == 0] >= guides.SOLID).mean() < 0.02


def test_photos_give_depth_above_the_beams_and_returns_below():
    *_, (_, aux), true = started("walls=white", 2)
    guide = aux.guides.depths[:-1].astype(float)
    for rows, share, tolerance in (np.s_[:24], 0.1, 0.15), (np.s_[40:], 0.4, 0.05):
        known = (guide[:, rows] > 0) & (true[:, rows] > 0)
        assert known.mean() > share
        assert np.median(np.abs(np.log(guide[:, rows][known] / true[:, rows][known]))) < tolerance


def test_a_floater_and_a_backing_do_not_make_up_for_each_other():
    def error(depths, guide):
        logs = np.log(depths)
        return distortion(np.array([logs.mean(), (logs**2).mean()]), np.ones(()), np.array(guide))

    assert error([10, 10], 10.0) < 1e-3 and error([20, 20], guides.SOLID) < 1e-3
    assert min(error([5, 20], 10.0), error([5, 20], guides.SOLID), error([20, 20], 10.0)) > 0.6


def test_a_sloping_road_goes_on_through_a_gap_and_to_the_sides():
    x, y = np.mgrid[-30:30:0.2, -5:5:0.2].reshape(2, -1)
    road = np.column_stack([x, y, 0.05 * x])[(np.abs(x - 20) > 3) | (np.abs(y) > 2)]
    colors = np.where(road[:, :1] > 0, 0.6, 0.2) * np.ones(3)
    ground = fitted_ground(road, colors, np.ones((2, len(road))), np.array([[0.0, 0, 2]]), np.eye(3))
    for place in np.array([[20.0, 0, 1], [20, 9, 1], [-20, -9, -1]]):
        cell = np.round((place[:2] - ground.corner) / ground.spacing).astype(int)
        assert ground.heights[*cell] == pytest.approx(place[2], abs=0.03)
        assert colors_on(ground, place[None]) == pytest.approx(0.6 if place[0] > 0 else 0.2, abs=0.05)


def test_a_shadow_goes_with_the_nearest_parked_car_and_the_sunlit_road_stays():
    def car(y):
        path = Trajectory(np.arange(2.0), np.tile([0, y, 0.75], (2, 1)), np.tile([1.0, 0, 0, 0], (2, 1)))
        return Actor(0, "Car", np.array([4, 2, 1.5]), path)

    ground = fitted_ground(np.zeros((1, 3)), np.full((1, 3), 0.5), np.ones((2, 1)), np.zeros((1, 3)), np.eye(3))
    points = np.array([[0, -2.5, 0], [0, -2.5, 0], [0, -2.5, 1], [0, -3.5, 0], [0, 2.2, 0], [0, 2.8, 0], [0, 0, 0]])
    colors = np.outer([0.1, 0.45, 0.1, 0.1, 0.1, 0.1, 0.5], np.ones(3))
    assert traces(points, [car(0), car(5)], in_shade(ground, points, colors)).tolist() == [1, 0, 0, 0, 1, 2, 1]


def test_a_whole_camera_is_held_out_and_responds_as_the_others_do():
    log = Street.build(StreetConfig(frames=4, width=96, height=64)).capture()
    split = nerfjax.TrainConfig(hold_out_camera="front_right").split(log)
    assert [x.name for x in split.training_frames] == [f"front/00000{i}.png" for i in (0, 1, 3)]
    assert len(split.held_out_sweeps) == 1
    scored = ["held_out_camera" in METHOD.regions(split, x.camera) for x in split.held_out_frames]
    assert scored == [False, *[True] * 4]

    params, aux = METHOD.init(split.for_training(), sample_views(split, 1, 1), 0)
    params.exposure.steady[0], params.exposure.drift[0, 0] = 0.3, 0.2
    for response in METHOD.model(params, aux).corrections.exposure:
        np.testing.assert_array_equal(*response)
    params.mounts[0], aux.rate_scales.mounts[:] = (0.02, -0.04, 0.02, 0.004, 0.002, -0.006), 1
    corrections, mounts = METHOD.model(params, aux).corrections, [x.world_from_camera for x in log.rig.cameras.values()]
    own, carried = (x @ corrections.mount(i) @ np.linalg.inv(x) for i, x in enumerate(mounts))
    assert np.abs(own - np.eye(4)).max() > 0.01 and carried == pytest.approx(own, abs=2e-4), "the rig moves as one"
    with pytest.raises(nerfjax.InputError, match="one of front, front_right; not 'back'"):
        nerfjax.TrainConfig(hold_out_camera="back").split(log)


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("settings", ["walls=white", "sky=overcast", "sky=evening"])
def test_after_450_steps_only_the_sky_has_no_depth(settings, tmp_path):
    street = Street.build(StreetConfig.parse(f"demo-street:{settings}"))
    run = nerfjax.train(log := street.capture(), tmp_path, nerfjax.TrainConfig(steps=450), show_progress=False)
    scores = camera_depth.score(run.scene(), street, log)
    assert scores["sky with a depth"] < 0.02 and scores["surfaces with no depth"] < 0.01
