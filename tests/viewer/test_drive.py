from pathlib import Path

import numpy as np
import pytest

import nerfjax
from nerfjax.geometry import poses
from nerfjax.viewer.frames import Eye
from nerfjax.viewer.subjects import SavedRun
from nerfjax.viewer.viewer import Viewer

RUN = Path(__file__).parents[1] / "stored_runs" / "v1" / "drive"


@pytest.mark.slow
def test_time_actors_and_lidar_answer_their_controls(server, client, monkeypatch):
    controls, clouds, full_size = {}, [], Eye.camera
    monkeypatch.setattr(Eye, "camera", lambda eye, width: full_size(eye, 56))  # It fits the run's own buffer.
    for kind in ("add_checkbox", "add_slider", "add_dropdown"):
        add = getattr(server.gui, kind)
        monkeypatch.setattr(server.gui, kind, lambda x, *a, add=add, **k: controls.setdefault(x, add(x, *a, **k)))
    monkeypatch.setattr(server.scene, "add_point_cloud", lambda _, points, *a, **k: clouds.append(points))
    viewer, drive = Viewer(server, SavedRun(RUN, "xla")), nerfjax.Run(RUN).scene()
    np.testing.assert_allclose(client.camera.position, server.initial_camera.position)  # It connected early.

    name, car, start, end = next(iter(drive.rig.cameras)), drive.actors[0], drive.times[0], drive.times[-1]
    first, last = (drive.to_model.camera(drive.rig.camera(name, drive.ego, time)) for time in (start, end))
    vars(client.camera).update(Eye.of(first)._asdict())

    def show(**values):
        for label, value in values.items():
            controls[label].value = value
        viewer.update()
        return client.pictures[-1].astype(int)

    def hits_on_the_car():
        """The browser's frame rode along from the first camera to the last."""
        ridden = poses.compose(last.world_from_camera, poses.invert(first.world_from_camera))
        return car.contains(drive.to_model.world_points(poses.transform(ridden, clouds[-1])), end, 0.3).sum()

    at_start, at_end = show(Width="160"), show(**{"Time (s)": end - start, "LiDAR": True})
    assert np.abs(at_start - at_end).mean() > 5
    hits = hits_on_the_car()

    change = np.abs(show(**{f"{car.label} {car.id}": False}) - at_end).sum(axis=-1)
    seen = Eye.of(last).camera(160)
    corners = poses.transform(poses.invert(seen.world_from_camera), drive.to_model.points(car.corners(end)))
    pixels = corners[:, :2] / corners[:, 2:] * seen.intrinsics[:2] + seen.intrinsics[2:]
    most_changed = np.unravel_index(change.argmax(), change.shape)[::-1]
    assert change.max() > 60 and (pixels.min(axis=0) < most_changed).all() and (most_changed < pixels.max(axis=0)).all()
    assert hits_on_the_car() < hits / 2
