"""Flags and messages that several commands share."""

import logging
import re
import typing
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from nerfjax.cli import importing
from nerfjax.viewer.server import LOOPBACK, PORT
from pallas_kernels.dispatch import Implementation

logger = logging.getLogger(__name__)


def define_run(flags: absl_flags.FlagValues, *, required: bool = True) -> None:
    absl_flags.DEFINE_string("run", None, "A folder that `nerfjax train` wrote.", flag_values=flags, required=required)
    if "import" not in flags:
        importing.define_flag(flags)


def define_implementation(flags: absl_flags.FlagValues) -> None:
    help_text = "auto is pallas on an NVIDIA GPU, and xla elsewhere. triton needs JAX 0.12.1 or older."
    absl_flags.DEFINE_enum("implementation", "auto", typing.get_args(Implementation), help_text, flag_values=flags)


def define_spz_axes(flags: absl_flags.FlagValues) -> None:
    help_text = "The axes of .spz files: rub as Niantic specifies, or rdf, unturned, as splat-transform 3.13 has them."
    absl_flags.DEFINE_enum("spz_axes", "rub", ["rub", "rdf"], help_text, flag_values=flags)


def define_address(flags: absl_flags.FlagValues) -> None:
    help_text = "Where the viewer listens. With any other, other machines can open its address."
    absl_flags.DEFINE_string("host", LOOPBACK, help_text, flag_values=flags)
    help_text = "The viewer's port; if it is taken, the next that is free."
    absl_flags.DEFINE_integer("port", PORT, help_text, lower_bound=0, upper_bound=65535, flag_values=flags)


def warn_if_given(flags: absl_flags.FlagValues, pattern: str, reason: str) -> None:
    """For flags that have no effect, but that a flag file may hold for another command line's sake."""
    for name in flags:
        if flags[name].present and re.fullmatch(pattern, name):
            logger.warning(f"--{name} has no effect {reason}.")


def print_scores(metrics: dict[str, Any], folder: Path) -> None:
    if not metrics["views"]:
        print(f"Step {metrics['step']:,}: not scored, since no view is held out.")
    elif metrics["psnr"] is None:
        print(f"Step {metrics['step']:,}: not scored, since no held-out view has a valid pixel.")
    else:
        print(f"Step {metrics['step']:,}: {_describe(metrics, metrics['protocol'])}.")
    for region, scores in metrics.get("regions", {}).items():
        if scores["psnr"] is not None:
            protocol = {"sizes": metrics["protocol"]["sizes"]} if region == "held_out_camera" else metrics["protocol"]
            print(f"{region.replace('_', ' ').capitalize()} alone: {_describe(scores, protocol)}.")
    if lidar := metrics.get("lidar"):
        print(
            f"LiDAR depth error: median {lidar['median_depth_error']:.3f} m, mean {lidar['mean_depth_error']:.3f} m, "
            f"on {lidar['returns']:,} returns of {lidar['sweeps']} held-out sweeps."
        )
    if depth := metrics.get("camera_depth"):
        print(f"Camera depth is within 5% of {depth['within_5_percent']:.1%} of {depth['returns']:,} held-out returns.")
    peak = metrics["peak_device_bytes"]
    print(
        f"Training took {metrics['training_seconds']:.1f} s, after {metrics['load_seconds']:.1f} s of loading and "
        f"{metrics['compile_seconds']:.1f} s of compiling{f', in {peak / 2**30:.2f} GiB' if peak else ''}."
    )
    if metrics["skipped_steps"]:
        print(f"{metrics['skipped_steps']:,} steps were skipped, because their gradients were not finite.")
    pictures = f", and pictures in {folder / 'pictures'}" if metrics["views"] else ""
    print(f"Scores are in {folder / 'metrics.json'}{pictures}.")


def _describe(scores: dict[str, Any], protocol: dict[str, Any]) -> str:
    ssim = "" if scores["ssim"] is None else f", SSIM {scores['ssim']:.4f}"
    lpips = "" if scores.get("lpips") is None else f", LPIPS {scores['lpips']:.4f}"
    cameras = f" from {', '.join(protocol['cameras'])}" if "cameras" in protocol else ""
    views = f"{scores['views']} held-out views of {' and '.join(protocol['sizes'])}{cameras}"
    return f"PSNR {scores['psnr']:.2f} dB{ssim}{lpips} on {views}"
