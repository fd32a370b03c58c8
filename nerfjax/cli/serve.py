"""Serve drives over gRPC, to AlpaSim, CARLA or any other client of NuRec's."""

import os
import signal
import threading

from absl import flags as absl_flags

from nerfjax.cli import common, importing
from nerfjax.training.config import choose_implementation
from nerfjax.training.run import Run


def define_flags(flags: absl_flags.FlagValues) -> None:
    help_text = "A run of a drive, whose folder's name is the scene's id. Repeat it for more."
    absl_flags.DEFINE_multi_string("run", None, help_text, flag_values=flags, required=True)
    help_text = "Where it listens. With any other, other machines can call it, and no password is asked."
    absl_flags.DEFINE_string("host", common.LOOPBACK, help_text, flag_values=flags)
    absl_flags.DEFINE_integer(
        "port", 8080, "0 is any that is free.", lower_bound=0, upper_bound=65535, flag_values=flags
    )
    common.define_implementation(flags)
    importing.define_flag(flags)


def run(flags: absl_flags.FlagValues) -> None:
    from nerfjax.serving.server import serving  # Only now, so that --help needs no extra.
    from nerfjax.serving.service import Service

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # A simulator and a policy may share this GPU.
    implementation = choose_implementation(flags.implementation)
    service = Service([Run(folder, implementation=implementation) for folder in flags.run])
    with serving(service, flags.host, flags.port) as address:
        _wait_for_a_signal(f"Serving {', '.join(service.scenes)} at {address}. Ctrl-C stops it.")


def _wait_for_a_signal(announcement: str) -> None:
    """The first ends the server in good order, which a profiler needs. A second ends it at once."""
    stopped = threading.Event()
    usual = {number: signal.signal(number, lambda *_: stopped.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    print(announcement, flush=True)
    while not stopped.wait(0.2):  # A signal that goes to another thread does not wake this one.
        pass
    for number, handler in usual.items():
        signal.signal(number, handler)
