"""Keeps each browser's picture up to date. It polls, so that all rendering stays on the caller's thread."""

import dataclasses
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from nerfjax.driving.method import DriveMethod
from nerfjax.errors import InputError
from nerfjax.geometry.paths import focus_point
from nerfjax.training.loop import POLL_EVERY
from nerfjax.training.trainer import Trainer
from nerfjax.viewer import frames
from nerfjax.viewer.drive import DriveSubject
from nerfjax.viewer.frames import WIDTHS, Eye, Renderer
from nerfjax.viewer.panel import Panel, Settings
from nerfjax.viewer.subjects import RunSubject, Subject, TrainingRun

SLOW_FRAME = 0.1
"""If a frame takes more seconds than this, smaller drafts stand in for it while the view moves."""
SETTLING = 0.25
REFRESH_EVERY = 0.5
REDRAW_SHARE = 0.2
"""The most of its time that training gives to redrawing a view that stands still."""


class View(NamedTuple):
    eye: Eye
    settings: Settings
    selection: Hashable


@dataclasses.dataclass
class _Screen:
    """What one browser has been sent."""

    view: View | None = None
    drawn_at: float = 0.0
    is_final: bool = False


class Viewer:
    def __init__(self, server: Any, subject: Subject) -> None:
        if isinstance(subject, RunSubject) and isinstance(subject.method, DriveMethod):
            subject = DriveSubject(subject)
        self._server, self._subject = server, subject
        # Each size has its own buffer, so that a small frame does not pay for a large one's.
        self._renderers = {width: Renderer(subject.draw, subject.capacity) for width in WIDTHS}
        self.panel = Panel(server, subject, self._pivot())
        subject.add_controls(server)
        self._screens: dict[int, _Screen] = {}
        self._seconds: dict[int, float] = {}
        self._refreshed_at = time.monotonic()

    def run(self) -> None:
        while True:
            self.update()
            time.sleep(0.01)

    def update(self) -> None:
        """Sends a frame to each browser whose picture is out of date."""
        clients, settings = self._server.get_clients(), self.panel.settings
        self._screens = {key: self._screens.get(key, _Screen()) for key in clients}
        self._follow_training(settings)
        selection = self._subject.read_controls() if clients else None
        for key, client in clients.items():
            camera, screen = client.camera, self._screens[key]
            if not _is_ready(camera):
                continue
            view = View(Eye(tuple(camera.wxyz), tuple(camera.position), camera.fov, camera.aspect), settings, selection)
            width = settings.width
            if view != screen.view:
                if self._seconds.get(width, 0) > SLOW_FRAME:
                    width = WIDTHS[max(WIDTHS.index(width) - 2, 0)]
            elif screen.is_final or time.monotonic() < screen.drawn_at + SETTLING:
                continue
            self._send(client, view, width)
            self._screens[key] = _Screen(view, time.monotonic(), is_final=width == settings.width)

    def _follow_training(self, settings: Settings) -> None:
        redraw = len(self._screens) * self._seconds.get(settings.width, 0)
        if time.monotonic() < self._refreshed_at + max(REFRESH_EVERY, redraw / REDRAW_SHARE):
            return
        if self._subject.refresh():
            self.panel.status.value = self._subject.status
            for screen in self._screens.values():
                screen.is_final = False
        self._refreshed_at = time.monotonic()

    def _send(self, client: Any, view: View, width: int) -> None:
        began, camera = time.monotonic(), view.eye.camera(width)
        if width not in self._seconds:
            self.panel.frame.value = "compiling"
        try:
            rendering = self._renderers[width](self._subject.scene, camera)
        except (InputError, jax.errors.JaxRuntimeError) as error:  # A view too large for memory must not end training.
            self.panel.frame.value = f"failed: {error}".partition("\n")[0]
            return
        picture = frames.depth_picture(rendering) if view.settings.show_depth else frames.color_picture(rendering)
        if client in self._server.get_clients().values():  # viser warns of a tab that closed meanwhile.
            client.scene.set_background_image(picture, "jpeg", jpeg_quality=90)
            client.flush()
        seconds = time.monotonic() - began
        self._seconds[width] = seconds if width in self._seconds else 0  # The first frame's time is compilation.
        self.panel.frame.value = f"{camera.width}x{camera.height} in {1000 * seconds:,.0f} ms"

    def _pivot(self) -> np.ndarray:
        """The point to orbit: what the cameras look at, or else what the first one sees."""
        if (focus := focus_point(self._subject.cameras)) is not None:
            return focus
        first = self._subject.cameras[0]
        small = WIDTHS[0]
        depth = frames.solid_depth(self._renderers[small](self._subject.scene, Eye.of(first).camera(small)))
        seen = depth[np.isfinite(depth)]
        return np.asarray(first.position + first.forward * (np.median(seen) if seen.size else 1.0))


def _is_ready(camera: Any) -> bool:
    """A new browser first reports viser's own camera, 3 along each axis, and a hidden one may have no size."""
    return bool(camera.image_width and camera.image_height) and not np.isclose(np.square(camera.position).sum(), 27)


def train_in_view(server: Any, folder: Path, trainer: Trainer) -> None:
    """Trains to the end, and draws between steps."""
    viewer = Viewer(server, TrainingRun(folder, trainer))
    while trainer.step < trainer.total and not trainer.stop.is_set():
        steps = POLL_EVERY if server.get_clients() else 10 * POLL_EVERY
        trainer.run_to(min(trainer.step + steps, trainer.total))
        viewer.update()
