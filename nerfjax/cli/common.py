"""Flags and messages that several commands share."""

import typing
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from nerfjax.viewer.server import LOOPBACK, PORT
from pallas_kernels.dispatch import Implementation


def define_run(flags: absl_flags.FlagValues, *, required: bool = True) -> None:
    absl_flags.DEFINE_string("run", None, "A folder that `nerfjax train` wrote.", flag_values=flags, required=required)


def define_implementation(flags: absl_flags.FlagValues) -> None:
    help_text = "auto is pallas on an NVIDIA GPU, and xla elsewhere."
    absl_flags.DEFINE_enum("implementation", "auto", typing.get_args(Implementation), help_text, flag_values=flags)


def define_address(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string("host", LOOPBACK, "The viewer's address. Any other opens it to others.", flag_values=flags)
    help_text = "The viewer's port; if it is taken, the next that is free."
    absl_flags.DEFINE_integer("port", PORT, help_text, lower_bound=0, upper_bound=65535, flag_values=flags)


def print_scores(metrics: dict[str, Any], folder: Path) -> None:
    if metrics["psnr"] is None:
        print(f"Step {metrics['step']:,}: not scored, since no held-out view has a valid pixel.")
    else:
        ssim = "" if metrics["ssim"] is None else f", SSIM {metrics['ssim']:.4f}"
        views = f"{metrics['views']} held-out views of {' and '.join(metrics['protocol']['sizes'])}"
        print(f"Step {metrics['step']:,}: PSNR {metrics['psnr']:.2f} dB{ssim} on {views}.")
    peak = metrics["peak_device_bytes"]
    print(
        f"Training took {metrics['training_seconds']:.1f} s, after {metrics['load_seconds']:.1f} s of loading and "
        f"{metrics['compile_seconds']:.1f} s of compiling{f', in {peak / 2**30:.2f} GiB' if peak else ''}."
    )
    if metrics["skipped_steps"]:
        print(f"{metrics['skipped_steps']:,} steps were skipped, because their gradients were not finite.")
    print(f"Scores are in {folder / 'metrics.json'}, and pictures in {folder / 'pictures'}.")
