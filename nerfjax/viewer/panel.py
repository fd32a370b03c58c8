"""The controls, and where the camera starts.

Names from files go only into text fields and labels. viser's Markdown and HTML elements would run them.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from nerfjax.geometry.paths import up_axis
from nerfjax.viewer.frames import WIDTHS, Eye
from nerfjax.viewer.subjects import Subject

_LEAST_FOV = np.radians(40)
_AS_FOUND = "as found"
_AXES = {
    f"{sign}{name}": float(f"{sign}1") * axis for name, axis in zip("xyz", np.eye(3), strict=True) for sign in "+-"
}


class Settings(NamedTuple):
    show_depth: bool
    width: int


class Panel:
    """One for all browsers."""

    def __init__(self, server: Any, subject: Subject, pivot: np.ndarray) -> None:
        self._server, gui = server, server.gui
        gui.set_panel_label("nerfjax")
        gui.add_text("Scene", subject.name.encode(errors="replace").decode(), disabled=True)
        self.status = gui.add_text("Status", subject.status, disabled=True)
        self.frame = gui.add_text("Frame", "", disabled=True)
        self._show = gui.add_dropdown("Show", ["colour", "depth"])
        width = 640 if jax.default_backend() == "cpu" else 1280
        self._width = gui.add_dropdown("Width", [str(x) for x in WIDTHS], initial_value=str(width))

        ups = {_AS_FOUND: up_axis(subject.cameras), **_AXES}
        up = gui.add_dropdown("Up", list(ups))
        up.on_update(lambda _: self._set_cameras(up=ups[up.value]))
        server.scene.set_up_direction(ups[_AS_FOUND])
        first = Eye.of(subject.cameras[0])
        self._set_cameras(position=first.position, look_at=pivot, up=ups[_AS_FOUND], fov=max(first.fov, _LEAST_FOV))

    @property
    def settings(self) -> Settings:
        return Settings(self._show.value == "depth", int(self._width.value))

    def _set_cameras(self, **values: Any) -> None:
        """For the browsers to come, and for those that connected while the scene was loading."""
        for name, value in values.items():
            setattr(self._server.initial_camera, name, value)
            for client in self._server.get_clients().values():
                setattr(client.camera, "up_direction" if name == "up" else name, value)
