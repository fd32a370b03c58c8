"""`nerfjax COMMAND --flags`: reads the command line, runs the command and reports a mistake in one message.

A command is a module `nerfjax.cli.<name>` with `define_flags(flags)` and `run(flags)`. It is imported only
when called, so that `nerfjax --help` does not wait for JAX. One that wraps another program has `run(flags, wrapped)`,
and gets what follows `--` untouched. One that takes a list of paths has `run(flags, operands)`.
"""

import contextlib
import gc
import importlib
import logging
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags as absl_flags
from absl import logging as absl_logging

import nerfjax
from nerfjax.cli import importing, process
from nerfjax.cli.parsing import did_you_mean, is_required, parse, presets, value_of, with_flagfiles_first
from nerfjax.runtime.errors import InputError, cause_and_fix

_COMMANDS = {
    "train": "Fit a scene to a capture, then score it on the held-out views.",
    "sweep": "Train a grid of settings over scenes and seeds, one run to each free GPU, here or on Slurm.",
    "table": "Set runs side by side, in a table for a paper and on a page.",
    "poses": "Find the poses of photos that have none, with COLMAP.",
    "inspect": "Show what is read from a capture.",
    "eval": "Score a run on its held-out views.",
    "render": "Draw a run or a splat file from given cameras, or along a fly-through.",
    "simulate": "Write sensor data and labels for an edited drive.",
    "serve": "Render drives over gRPC for AlpaSim, CARLA or your own policy, in place of NuRec's server.",
    "view": "Orbit a run or a splat file in the browser.",
    "export": "Write the splats of a run or a file in a format that other tools open.",
    "profile": "Run any command under a profiler, and report where its time goes and why.",
    "report": "Turn a capture from nsys, ncu or jax.profiler into a report.",
    "strip": "Pack a capture into a small archive that is safe to share.",
    "compare": "Check and time implementations of an op against each other: ours, or your own.",
    "doctor": "Check the versions, the GPU and the profilers, and say how to fix what is wrong.",
}
_WRAPPERS = {"profile"}
_OPERANDS = {"table": "RUN..."}
_TRAINERS = {"train", "sweep"}
_IMPORTERS = {*_TRAINERS, "eval", "render", "simulate", "serve", "view", "export"}
_HELP_FLAGS = {"-h", "-help", "--help"}
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE
_OUT_OF_MEMORY = (
    "out of memory. Check that no other process holds the GPU. Then raise --downscale, or lower "
    "--image_memory_gib or the method's own size: --splat.max_splats, --nerf.samples or --drive.max_splats."
)


def main(argv: Sequence[str] | None = None) -> None:
    """Runs `nerfjax` on `argv`, the arguments after the program's name. Raises SystemExit on failure."""
    _hide_orbax_tracebacks()
    process.is_ours = argv is None and sys.argv[1:2] == ["train"]
    try:
        if process.is_ours and _HELP_FLAGS.isdisjoint(sys.argv):
            process.start_driver()
        with _logging_to_stderr():
            _dispatch(list(sys.argv[1:] if argv is None else argv))
        if process.is_ours:
            process.leave()
    except KeyboardInterrupt:
        try:
            _exit("interrupted.", _EXIT_INTERRUPTED)
        finally:
            if argv is None:  # XLA may still be compiling, and Python's own exit would wait for it or crash.
                sys.stdout.flush()
                os._exit(_EXIT_INTERRUPTED)
    except BrokenPipeError:  # as in `nerfjax inspect --json | head`
        sys.exit(_EXIT_BROKEN_PIPE)
    except InputError as error:
        _exit(str(error))
    except FileExistsError as error:
        _exit(f"{error.filename}: is a file, and a folder is needed. Choose another --out.")
    except OSError as error:
        _exit(f"{error.filename}: {cause_and_fix(error)}" if error.filename else cause_and_fix(error))
    except (MemoryError, RuntimeError, ValueError) as error:  # JAX reports a failed allocation as any of these
        if not (isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|OUT_OF_MEMORY", str(error))):
            raise
        _exit(_OUT_OF_MEMORY)


def _exit(message: str, status: int = 1) -> NoReturn:
    print(f"nerfjax: {message}", file=sys.stderr)
    sys.exit(status)


def _dispatch(arguments: list[str]) -> None:
    name, *arguments = arguments or ["--help"]
    if name in _HELP_FLAGS:
        print(_overview())
    elif name == "--version":
        print(f"nerfjax {nerfjax.__version__}")
    elif name in _COMMANDS:
        _run_command(name, arguments)
    else:
        guess = did_you_mean(name, _COMMANDS)
        raise InputError(f"unknown command {name!r}.{guess} Start with one of: {', '.join(_COMMANDS)}.")


def _run_command(name: str, arguments: list[str]) -> None:
    command = _import_command(f"nerfjax.cli.{name}")
    if name in _IMPORTERS:
        arguments = with_flagfiles_first(arguments)  # A flag file that is a pipe can be read only once.
        importing.import_methods(value_of("import", arguments))
    flags = absl_flags.FlagValues()
    command.define_flags(flags)
    wraps = name in _WRAPPERS
    end = arguments.index("--") if wraps and "--" in arguments else len(arguments)
    arguments, wrapped = arguments[:end], arguments[end + 1 :]
    if _HELP_FLAGS.intersection(arguments):
        print(_command_help(name, flags))
        return
    if wraps and not wrapped:
        raise InputError(f"nothing to run. Put the command after `--`: {_usage(name)}")
    try:
        operands = parse(flags, arguments, operands=name in _OPERANDS)
        if name in _OPERANDS and not operands:
            raise InputError(f"missing {_OPERANDS[name]}")
    except InputError as error:
        raise InputError(f"{error} See `nerfjax {name} --help`.") from None
    if wraps or operands:
        command.run(flags, wrapped or operands)
    else:
        command.run(flags)


def _import_command(module: str) -> ModuleType:
    """What it imports lives to the end, so the garbage collector, which tracing often sets off, need never walk it."""
    if module in sys.modules:
        return sys.modules[module]
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _overview() -> str:
    commands = "\n".join(f"  {name:<9}{summary}" for name, summary in _COMMANDS.items())
    return f"Usage: nerfjax COMMAND [--flags]\n\n{commands}\n\n`nerfjax COMMAND --help` lists a command's flags."


def _command_help(name: str, flags: absl_flags.FlagValues) -> str:
    entries = [(_synopsis(flags[flag]), _description(flags[flag])) for flag in flags]
    entries.append(("--flagfile=FILE", "Read flags from a file, one a line. The command line overrides them."))
    if name in _TRAINERS:
        entries.append((f"--preset={'|'.join(presets())}", "A flag file that comes with nerfjax."))
    wrapper = textwrap.TextWrapper(
        min(shutil.get_terminal_size().columns, 110), initial_indent=" " * 6, subsequent_indent=" " * 6
    )
    listing = "\n".join(f"  {synopsis}\n{wrapper.fill(text)}".rstrip() for synopsis, text in entries)
    return f"Usage: {_usage(name)}\n\n{_COMMANDS[name]}\n\n{listing}"


def _usage(name: str) -> str:
    rest = "-- COMMAND..." if name in _WRAPPERS else _OPERANDS.get(name, "")
    return f"nerfjax {name} [--flags] {rest}".rstrip()


def _synopsis(flag: absl_flags.Flag) -> str:
    if flag.boolean:
        return f"--[no]{flag.name}" if flag.default else f"--{flag.name}"
    if isinstance(flag.parser, absl_flags.EnumParser):
        return f"--{flag.name}={'|'.join(flag.parser.enum_values)}"
    return f"--{flag.name}={flag.flag_type().upper().removeprefix('MULTI ')}"


def _description(flag: absl_flags.Flag) -> str:
    text = flag.help.replace("(no help available)", "").partition(";\n    repeat this option")[0]
    if isinstance(flag.parser, absl_flags.EnumParser):
        text = text.partition(">: ")[2]  # absl puts the choices first; the synopsis has them already
    if is_required(flag):
        text += " (required)"
    elif flag.default is not None and flag.default is not False:
        text += f" (default: {flag.default})"
    return text.strip()


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, because a live progress bar replaces it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def _hide_orbax_tracebacks() -> None:
    """When a checkpoint fails, Orbax's other threads each print one, even after we have reported the cause."""
    absl_logging.get_absl_logger().addFilter(_has_no_traceback)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _report_unraisable


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("nerfjax"), _StderrHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # absl may give the root logger a handler, which would repeat every line
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
