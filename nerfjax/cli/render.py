"""Draw a run or a splat file from given cameras, or along a fly-through."""

import typing
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import flags as absl_flags
from rich.console import Console
from rich.progress import track

from nerfjax import environment
from nerfjax.cli import common, config_flags
from nerfjax.data.load import load_cameras
from nerfjax.data.pictures import picture_names, picture_writer
from nerfjax.driving.layers import Layer, Layered, render_layer
from nerfjax.driving.scene import Drive
from nerfjax.errors import InputError
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.paths import fly_through, orbit_around
from nerfjax.method import Rendering
from nerfjax.profiling.frames_window import marking
from nerfjax.profiling.window import Window, WindowConfig
from nerfjax.splat.files import read_splats
from nerfjax.splat.world import world_renderer
from nerfjax.training.config import choose_implementation
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    common.define_run(flags, required=False)
    absl_flags.DEFINE_string("splats", None, "A splat file, drawn over black, in place of --run.", flag_values=flags)
    absl_flags.DEFINE_string("cameras", None, "A capture, or demo. Default: a fly-through.", flag_values=flags)
    absl_flags.DEFINE_string("out", None, "The folder for the pictures.", flag_values=flags, required=True)
    absl_flags.DEFINE_integer("frames", 120, "The fly-through's length.", lower_bound=1, flag_values=flags)
    absl_flags.DEFINE_integer("downscale", 1, "Divides the pictures' size.", lower_bound=1, flag_values=flags)
    help_text = "Draw one layer of a drive. For depth and instances, each picture comes with a .npy file."
    absl_flags.DEFINE_enum("layer", None, typing.get_args(Layer), help_text, flag_values=flags)
    common.define_implementation(flags)
    config_flags.define(flags, WindowConfig, "window")


def run(flags: absl_flags.FlagValues) -> None:
    if (flags.run is None) == (flags.splats is None):
        raise InputError("give either --run or --splats.")
    implementation = choose_implementation(flags.implementation)
    environment.enable_compilation_cache()
    given = load_cameras(flags.cameras) if flags.cameras else {}
    render: Callable[[Camera], Rendering | Layered]
    if flags.splats is None:
        trained = Run(flags.run, implementation=implementation)
        cameras = list(given.values()) or fly_through(list(trained.cameras.values()), flags.frames)
        render = _layer_renderer(trained, flags.layer) if flags.layer else trained.render
    elif flags.layer:
        raise InputError("a splat file has no layers. Leave out --layer, or give a drive's --run.")
    else:
        splats = read_splats(Path(flags.splats).expanduser())
        if not len(splats.gaussians.means):
            raise InputError(f"{flags.splats}: this file holds no splats.")
        cameras = list(given.values()) or orbit_around(splats.gaussians.means, flags.frames)
        render = world_renderer(splats.gaussians, antialiased=splats.antialiased, implementation=implementation)

    names = picture_names(list(given)) or [f"{index:04}.png" for index in range(len(cameras))]
    window = Window.requested(config_flags.parse(flags, WindowConfig, "window"))
    out = window.stand_in if window and window.is_replay else Path(flags.out).expanduser()
    _check_spares_photos(out, names, flags.cameras)
    out.mkdir(parents=True, exist_ok=True)
    cameras = [camera.downscaled(flags.downscale) for camera in cameras]
    frames = list(zip(names, cameras, strict=True))
    conditions = {"implementation": implementation, "size": f"{cameras[0].width}x{cameras[0].height}"}
    due = marking(window, frames, conditions) if window else frames
    with picture_writer() as save:
        for name, camera in track(due, "Rendering", len(frames), console=Console(stderr=True), transient=True):
            drawn = render(camera)
            save(out / name, drawn.rgb)
            if isinstance(drawn, Layered) and drawn.values is not None:
                np.save((out / name).with_suffix(".npy"), drawn.values)
    print(f"Wrote {len(names)} pictures to {out}, with the {implementation} implementation.")


def _layer_renderer(trained: Run, layer: Layer) -> Callable[[Camera], Layered]:
    drive = trained.scene()
    if not isinstance(drive, Drive):
        raise InputError(f"{trained.folder}: only a run of --method=drive has layers. Leave out --layer.")
    return lambda camera: render_layer(drive, drive.refined(camera), layer)


def _check_spares_photos(out: Path, names: Sequence[str], cameras: str | None) -> None:
    """Pictures are named after photos, so inside the capture they could replace them."""
    if cameras is None or not Path(cameras).expanduser().exists():  # a built-in capture
        return
    capture = Path(cameras).expanduser().resolve()
    if out.resolve().is_relative_to(capture if capture.is_dir() else capture.parent):
        for name in names:
            if (out / name).exists():
                raise InputError(f"{out / name}: may be one of the capture's photos. Choose an empty --out.")
