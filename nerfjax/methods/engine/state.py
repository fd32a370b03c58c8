"""The typed state of a method that trains Gaussians."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nerfjax.gaussians.pool import Slots
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lidar import Lidar
from nerfjax.render.camera import Optics, Picture, render_camera
from nerfjax.render.lidar import Echoes, render_lidar
from nerfjax.scene.camera_model import Viewpoints
from nerfjax.scene.corrections import Corrections, Exposure
from nerfjax.scene.graph import SceneGraph, Snapshot
from pallas_kernels.dispatch import Implementation


class Params(NamedTuple):
    """All that is learned. What a scene lacks is None.

    Attributes:
        sky, lattices: the sky's texture, and the actors' deformation.
        poses: corrections to the tracks.
        mounts, exposure: as in `Corrections`.
        photos, falloff: the camera model of a capture of photos.
        own: by name, what a subclass learns for each view or for the scene.
    """

    slots: Slots
    sky: Any = None
    lattices: Any = None
    poses: Any = None
    mounts: Any = None
    exposure: Exposure | None = None
    photos: Any = None
    falloff: Any = None
    own: Mapping[str, Any] = {}


class Aux(NamedTuple):
    """What is not learned: of the `GaussianPool`, as a recipe's own type has too, and of the camera model."""

    nodes: Any = None
    notes: Mapping[str, Any] = {}
    viewpoints: Viewpoints | None = None


class Model(NamedTuple):
    """What `params` and `aux` come to."""

    graph: SceneGraph
    corrections: Corrections = Corrections()

    def picture(
        self,
        camera: Camera,
        optics: Optics,
        capacity: int,
        implementation: Implementation,
        shown: Any = None,
        **options: Any,
    ) -> Picture:
        """In the graph's frame. A rig's camera moves with the ego. `shown` is for each node."""
        snapshot, twist = self._as_seen_by(camera, shown)
        drawn = render_camera(snapshot, camera, twist, optics, capacity, implementation, **options)
        return drawn._replace(rgb=self.corrections.colors(drawn.rgb, camera))

    def echoes(
        self, lidar: Lidar, capacity: int, implementation: Implementation, shown: Any = None, directions: Any = None
    ) -> Echoes:
        snapshot, twist = self._as_seen_by(lidar, shown)
        return render_lidar(snapshot, lidar, twist, capacity, implementation, directions=directions)

    def _as_seen_by(self, sensor: Camera | Lidar, shown: Any) -> tuple[Snapshot, Any]:
        snapshot, twist = self.graph.at(sensor.time), self.graph.twist_on_board(sensor.position, sensor.time)
        if twist is not None:
            twist *= sensor.sensor >= 0
        return snapshot if shown is None else snapshot.showing(shown), twist
