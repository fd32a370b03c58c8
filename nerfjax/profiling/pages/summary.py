"""A report in a few lines, for the terminal."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from nerfjax.profiling.analysis.baseline import Comparison
from nerfjax.profiling.analysis.facts import Analysis
from nerfjax.profiling.readers.timeline import function_name
from nerfjax.profiling.units import duration, number, percent, quantity

_ROWS_SHOWN = 6
_FINDINGS_SHOWN = 3
_LEAST_SHOWN = 0.001


def summary(analysis: Analysis, comparison: Comparison | None, page: Path) -> str:
    lines = [analysis.verdict, ", ".join(_figures(analysis)), *_tables(analysis)]
    for rank, finding in enumerate(analysis.findings[:_FINDINGS_SHOWN], 1):
        lines += ["", f"{rank}. {finding.title} ({finding.kind}, up to {percent(finding.saving)})"]
        lines += [f"   {line}" for line in textwrap.wrap(f"{finding.evidence} {finding.advice}", 97)]
    if comparison:
        time = comparison.time
        lines += [
            "",
            f"Against the baseline, the {time.name} went from {duration(time.before)} to {duration(time.after)}.",
        ]
        lines += [f"  Gone: {title}." for title in comparison.gone]
        lines += [f"  Warning: {warning}" for warning in comparison.warnings]
    if analysis.missing:
        lines += ["", *map(str, analysis.missing)]
    lines += ["", f"The full report is {page}"]
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)  # A name must not steer the terminal.


def _figures(analysis: Analysis) -> Iterator[str]:
    yield from (str(analysis.device), f"{duration(analysis.seconds)} captured")
    if analysis.step_seconds:
        yield f"{duration(analysis.step_seconds)} a step" + (f" ({analysis.step_is})" if analysis.step_is else "")
    if analysis.gpu_busy_fraction is not None:
        start_up = f" with {duration(analysis.start_up_seconds)} of start-up" if analysis.start_up_seconds else ""
        yield f"GPU busy {percent(analysis.gpu_busy_fraction)}{start_up}"
    if analysis.computing_if_less is not None:
        yield f"computing {percent(analysis.computing_if_less)}"
    if analysis.collective_fraction:
        yield f"{percent(analysis.collective_fraction)} in collectives"
    if analysis.memory:
        yield f"{quantity(analysis.memory.peak_bytes, 'B')} at the peak"
    if analysis.cost_per_scene is not None:
        yield f"{number(analysis.cost_per_scene)} {analysis.currency} per scene"


def _tables(analysis: Analysis) -> Iterator[str]:
    if analysis.attributed_fraction:
        rows = [(str(stage.label), stage.share) for stage in analysis.stages]
    else:
        rows = [(function_name(kernel.name), kernel.share) for kernel in analysis.kernels]
    by_line = [(f"{row.file}:{row.line}, in {row.name}", row.share) for row in analysis.lines]
    for table in filter(None, (rows, by_line)):
        yield from (
            "",
            *(f"  {percent(share):>5}  {name}" for name, share in table[:_ROWS_SHOWN] if share >= _LEAST_SHOWN),
        )
    if outside := list(analysis.host_outside_steps.items())[:3]:
        places = "; ".join(f"{duration(seconds)} {place}" for place, seconds in outside)
        yield from ("", f"The command ran for {duration(analysis.command_seconds)}. Outside the warm part: {places}.")
