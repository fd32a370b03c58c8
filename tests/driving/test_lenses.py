import dataclasses

import numpy as np
import pytest

import nerfjax
from nerfjax.data.demo import street
from nerfjax.geometry import lens, ncore_lenses


@pytest.mark.slow
@pytest.mark.optimized
def test_a_drive_trains_through_a_windshield_and_a_fisheye_at_once(tmp_path, monkeypatch):
    def rig(config, plain=street._rig):
        (front, ahead), (side, beside) = (rig := plain(config)).cameras.items()
        glass = ncore_lenses.windshield([0, 1.02, 0.01, 0, 0.03, 0], [-0.03, 0, 0.98])
        ahead = dataclasses.replace(ahead, lens="opencv", distortion=np.eye(8)[0] * -0.1, windshield=glass)
        intrinsics, distortion, _ = ncore_lenses.ftheta((64, 40), (31.5, 19.5), [0, 19, 0.3, -0.4], False, 1.7)
        beside = dataclasses.replace(beside, lens="ftheta", intrinsics=intrinsics, distortion=distortion, max_angle=1.7)
        return dataclasses.replace(rig, cameras={front: ahead, side: beside})

    monkeypatch.setattr(street, "_rig", rig)
    capture = nerfjax.load_capture("demo-street:frames=7,width=64,height=40,beams=16,columns=120,rolling_shutter=0.02")
    config = nerfjax.DriveConfig(max_splats=4000)
    run = nerfjax.train(capture, tmp_path, nerfjax.TrainConfig(steps=200), config, show_progress=False)
    metrics = run.evaluate(capture)
    assert min(view["psnr"] for view in metrics["per_view"]) > 23 and not metrics["skipped_steps"]

    frame = next(x for x in capture.held_out_frames if x.camera.lens == "ftheta")
    rays, has_ray = map(np.asarray, lens.pixel_rays(frame.camera))
    errors = (
        np.asarray(run.render(frame.camera).rgb)
        - nerfjax.data.media.images.load_view(frame, 1, True).rgba[..., :3] / 255
    )
    assert -10 * np.log10(np.square(errors[has_ray & (rays[..., 2] < 0.1)]).mean()) > 20
