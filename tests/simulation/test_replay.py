"""Apart from the other tests that render, since for so few pictures, optimising their programs does not pay."""

from pathlib import Path

import numpy as np

from nerfjax import Run, Simulator


def test_an_empty_scenario_reproduces_render():
    run = Run(Path(__file__).parents[1] / "stored_runs" / "v1" / "drive")
    simulator = Simulator(run, {})
    seen = simulator.step(simulator.times[1], sensors=["front", "front_right"])
    for name, photo in seen.cameras.items():
        rendered = run.render(run.cameras[f"{name}/000001.png"])
        np.testing.assert_allclose(photo.rgb, 255 * np.clip(rendered.rgb, 0, 1), atol=0.6)
        np.testing.assert_allclose(photo.depth, np.where(rendered.alpha > 0.5, rendered.depth, 0), atol=1e-2)
