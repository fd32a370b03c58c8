"""Training in processes of its own, which tests can kill. They fork from one that has done the slow imports."""

import multiprocessing
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import jax

import nerfjax
from nerfjax import methods
from nerfjax.cli.main import main
from tests.training.flat_color import FlatColor, FlatColorConfig, grey_capture

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "nerfjax.training.train"])


def start(function, *arguments):
    child = _CONTEXT.Process(target=function, args=arguments, daemon=True)
    child.start()
    return child


def finish(function, *arguments):
    """Returns the exit status."""
    child = start(function, *arguments)
    child.join()
    return child.exitcode


def with_devices(count):
    """A pool of one child, which has that many virtual devices."""
    return ProcessPoolExecutor(1, _CONTEXT, use_virtual_devices, (count,))


def use_virtual_devices(count):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    jax.config.update("jax_disable_most_optimizations", True)


def train_flat_color(folder, steps, every, largest_file=None):
    """Once it has started, a write that would take a file past `largest_file` bytes fails, as on a full disk."""

    def fill_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))

    config, on_start = nerfjax.TrainConfig(steps=steps, checkpoint_every=every), fill_disk if largest_file else None
    try:
        nerfjax.train(
            grey_capture(), folder, config, FlatColorConfig(), resume=True, show_progress=False, on_start=on_start
        )
    except nerfjax.InputError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        folder.with_name("error.txt").write_text(str(error))
        sys.exit(1)


def train_by_command(flags, folder, steps, every):
    main(["train", f"--out={folder}", f"--steps={steps}", f"--checkpoint_every={every}", "--resume", *flags.split()])


def run_command(log, variables, arguments):
    """On one CPU device, with all that it prints in `log`, and with --method=flat-color among the choices."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    os.dup2(2, 1)
    os.environ.update(variables)
    use_virtual_devices(1)
    methods.BUILT_IN += (FlatColor,)
    main(arguments)
