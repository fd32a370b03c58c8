"""The longest projection that there is: mixed lenses behind a windshield, under a shutter."""

import dataclasses

import jax
import numpy as np
import pytest

from nerfjax.geometry import lens, ncore_lenses
from nerfjax.geometry.camera import Camera
from nerfjax.render.camera import Optics
from tests.kernels.test_ops import assert_emulates_rightly, check


@pytest.mark.slow
@pytest.mark.parametrize("which", [0, 1])
def test_its_ptx_gives_the_references_values(which):
    case = check("project", "shutter")
    *gaussians, poses, calibration, twists = case.inputs
    glass = ncore_lenses.windshield([0, 1.02, 0.01, 0, 0.03, 0], [-0.03, 0, 0.98])
    plain = Camera(poses[0], calibration[:4], 37, 21, readout=calibration[4:6], exposure_time=calibration[6])
    cameras = [
        dataclasses.replace(plain, lens="opencv", distortion=np.linspace(-0.02, 0.01, 12), windshield=glass),
        dataclasses.replace(plain, lens="ftheta", distortion=np.linspace(-0.002, 0.001, 12)),
    ]
    sensor, viewpoint = Optics().of(jax.device_put(lens.alike(cameras)[which]), twists)
    inputs = *gaussians, poses, viewpoint.calibration, twists
    assert_emulates_rightly(dataclasses.replace(case, inputs=inputs, options=case.options | {"lens": sensor.lens}))
