"""Reads Nsight Compute's counters. It asks for metrics of `ncu --set full` only, so it reads such reports too."""

import csv
import dataclasses
import math
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nerfjax.profiling.readers.timeline import SECOND, function_name
from nerfjax.profiling.tools import find_ncu
from nerfjax.runtime.errors import InputError

CSV_FLAGS = ("--page", "raw", "--csv", "--print-units", "base")
"""With these, `ncu -i REPORT` prints the table that `read_counters` reads."""

_DURATION = "gpu__time_duration.sum"
_CYCLES = "smsp__cycles_elapsed.avg"
_FLOPS_EACH = {
    f"smsp__sass_thread_inst_executed_op_{operation}_pred_on.sum.per_cycle_elapsed": flops
    for operation, flops in {"fadd": 1, "fmul": 1, "ffma": 2}.items()
}
_DRAM_BYTES = ("dram__bytes_read.sum", "dram__bytes_write.sum")
_OTHER_SPELLINGS = {name: name.replace("bytes_", "bytes_op_") for name in _DRAM_BYTES}  # Of GB20x, a Blackwell.
_TENSOR_FLOPS = {
    f"sm__ops_path_tensor_src_{source}{result}.sum": source
    for source in ("fp64", "tf32", "bf16", "fp16", "fp8", "int8")
    for result in ("", "_dst_fp16", "_dst_fp32")
} | {
    "sm__ops_path_tensor_src_fp16_bf16_tf32_dst_fp32.sum": "fp16",  # Turing's
    "sm__ops_path_tensor_src_fp4_fp6_fp8_dst_fp32.sum": "fp8",  # GB10x's
}
"""Each generation has a few of these, and none that count the same work twice."""
_PEAK_FMA = ("sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained", "sm__cycles_elapsed.avg.per_second")
_PEAK_BANDWIDTH = ("dram__bytes.sum.peak_sustained", "dram__cycles_elapsed.avg.per_second")
_PERCENTS = {
    "compute_throughput": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_throughput": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_throughput": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "achieved_occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "theoretical_occupancy": "sm__maximum_warps_per_active_cycle_pct",
    "l1_hit_rate": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
}
_COUNTS = {
    "blocks": "launch__grid_size",
    "threads_per_block": "launch__block_size",
    "registers": "launch__registers_per_thread",
    "waves": "launch__waves_per_multiprocessor",
    "sectors": "memory_l2_theoretical_sectors_global",
    "ideal_sectors": "memory_l2_theoretical_sectors_global_ideal",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "shared_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "threads_per_warp": "smsp__thread_inst_executed_per_inst_executed.ratio",
    "unmasked_threads_per_warp": "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
}
_OCCUPANCY_LIMITS = {
    "warps per SM": "launch__occupancy_limit_warps",
    "registers": "launch__occupancy_limit_registers",
    "shared memory": "launch__occupancy_limit_shared_mem",
    "blocks per SM": "launch__occupancy_limit_blocks",
}
_PIPES = {
    label: f"sm__inst_executed_pipe_{pipe}.avg.pct_of_peak_sustained_active"
    for label, pipe in {
        "float": "fma",
        "integer and logic": "alu",
        "load and store": "lsu",
        "exp, log, divide": "xu",
        "float64": "fp64",
    }.items()
} | {"tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"}
_STALLS = {
    label: f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"
    for label, reason in {
        "global memory": "long_scoreboard",
        "shared memory or exp": "short_scoreboard",
        "the last result": "wait",
        "a barrier": "barrier",
        "a busy maths pipe": "math_pipe_throttle",
        "the global memory queue": "lg_throttle",
        "the shared memory queue": "mio_throttle",
        "a branch": "branch_resolving",
        "instruction fetch": "no_instruction",
        "dispatch": "dispatch_stall",
        "constants": "imc_miss",
        "a memory fence": "membar",
        "stores to drain": "drain",
        "its turn": "not_selected",
    }.items()
}

METRICS = (
    *(_DURATION, _CYCLES, *_FLOPS_EACH, *_DRAM_BYTES, *_PEAK_FMA, *_PEAK_BANDWIDTH, *_PERCENTS.values()),
    *_TENSOR_FLOPS,
    *(metric for group in (_COUNTS, _OCCUPANCY_LIMITS, _PIPES, _STALLS) for metric in group.values()),
)
"""Everything that the report shows. Ask a GPU only for those that are `supported`."""

_DEVICE = "device__attribute_display_name"
COLUMNS = ("Kernel Name", _DEVICE, *METRICS, *_OTHER_SPELLINGS.values())

_NOT_COLLECTED = ("", "n/a", "nan", "-nan", "no data")
# ncu groups digits as the user's locale does, and gives two or six decimals: so three after a mark are a group.
_NUMBER = re.compile(
    r"(?P<whole>-?(?:[1-9]\d{0,2}(?:(?P<mark>[,.'\u2019\s\ufffd])\d{2,3}(?=(?P=mark)))*[,.'\u2019\s\ufffd]\d{3}|\d+))"
    r"(?:[.,](?P<decimals>\d+))?(?P<exponent>e[-+]\d+)?"
)


@dataclasses.dataclass(frozen=True)
class Counters:
    """One launch of one kernel. Throughputs, occupancies and rates run from 0 to 1. What ncu did not collect is None.

    Attributes:
        name: the bare function name, as `timeline.function_name` gives it.
        flops: float32 additions and multiplications, and all of `tensor_flops`. Exponentials are not among them.
        tensor_flops: the work of the tensor cores, by the precision of its inputs.
        peak_flops: per second, as is `peak_bandwidth`, at the clocks of this launch.
        waves: how many times over the grid fills the GPU.
        sectors: the 32-byte pieces of global memory asked for. Perfect coalescing would take `ideal_sectors`.
        threads_per_warp: of 32, those on the path of the average instruction.
        unmasked_threads_per_warp: those of them that no predicate turned off.
        pipes: the load on each instruction pipe, as a share of its peak.
        stalls: what waiting warps wait for, as shares of all waiting, largest first.
    """

    name: str
    seconds: float | None = None
    flops: float | None = None
    dram_bytes: float | None = None
    peak_flops: float | None = None
    peak_bandwidth: float | None = None
    compute_throughput: float | None = None
    memory_throughput: float | None = None
    dram_throughput: float | None = None
    achieved_occupancy: float | None = None
    theoretical_occupancy: float | None = None
    occupancy_limiter: str | None = None
    blocks: float | None = None
    threads_per_block: float | None = None
    registers: float | None = None
    waves: float | None = None
    sectors: float | None = None
    ideal_sectors: float | None = None
    l1_hit_rate: float | None = None
    l2_hit_rate: float | None = None
    bank_conflicts: float | None = None
    shared_wavefronts: float | None = None
    threads_per_warp: float | None = None
    unmasked_threads_per_warp: float | None = None
    pipes: dict[str, float] = dataclasses.field(default_factory=dict)
    stalls: dict[str, float] = dataclasses.field(default_factory=dict)
    tensor_flops: dict[str, float] = dataclasses.field(default_factory=dict)
    device: str | None = None

    @property
    def throughputs(self) -> tuple[float | None, float | None]:
        return self.compute_throughput, self.memory_throughput

    @property
    def active_threads(self) -> float | None:
        """Of a warp's 32, those that the average instruction does work on."""
        return self.unmasked_threads_per_warp or self.threads_per_warp

    @property
    def coalescing(self) -> float | None:
        """The share of the sectors asked for that perfectly coalesced access would also need."""
        return self.ideal_sectors / self.sectors if self.sectors and self.ideal_sectors else None


def supported(ncu: Path, metrics: Sequence[str], *query: str) -> list[str]:
    """As the GPU at hand spells them, and without those that it lacks, any of which would fail the whole run."""
    listing = subprocess.run([str(ncu), "--query-metrics", *query], capture_output=True, text=True, errors="replace")
    known = set(re.findall(r"^\w+__\w+", listing.stdout, re.MULTILINE))
    if _DURATION.partition(".")[0] not in known:  # The run itself will say why.
        return [metric for metric in metrics if metric not in _TENSOR_FLOPS]
    spellings = (spelling for metric in metrics for spelling in (metric, _OTHER_SPELLINGS.get(metric)) if spelling)
    # Those without a suffix are ncu's own sums, which it does not list.
    return [metric for metric in spellings if "." not in metric or metric.partition(".")[0] in known]


def read_counters(path: Path) -> list[Counters]:
    """Each launch, in order, from a `.ncu-rep` file, which takes ncu to open, or from a table made with `CSV_FLAGS`."""
    if not path.is_file():
        raise InputError(f"{path}: not a file. Give the .ncu-rep file that ncu wrote.")
    text = _export(path) if path.suffix == ".ncu-rep" else path.read_text(encoding="utf-8-sig", errors="replace")
    fix = f"Give a .ncu-rep file, or the output of `ncu -i FILE {' '.join(CSV_FLAGS)}`."
    if "ERR_NVGPUCTRPERM" in text:
        raise InputError(f"{path}: ncu was not allowed to read the counters (ERR_NVGPUCTRPERM). Run it as root.")
    rows = list(csv.DictReader(line for line in text.splitlines() if line.startswith('"')))
    if len(rows) < 2 or not {"Kernel Name", _DURATION} <= rows[0].keys():
        raise InputError(f"{path}: it holds no kernel with the metric {_DURATION}. {fix}")
    if any(None in row.values() for row in rows):
        raise InputError(f"{path}: the table is cut short. {fix}")
    units, *launches = (
        row | {name: row[other] for name, other in _OTHER_SPELLINGS.items() if other in row} for row in rows
    )
    if units[_DURATION] not in ("ns", "nsecond") or any(units.get(name, "byte") != "byte" for name in _DRAM_BYTES):
        raise InputError(f"{path}: the table is not in base units. {fix}")
    try:
        return [_counters(row) for row in launches]
    except InputError as error:
        raise InputError(f"{path}: {error}. {fix}") from None


def _export(report: Path) -> str:
    ncu = find_ncu()
    if ncu is None:
        raise InputError(f"{report}: opening it takes ncu (see `nerfjax doctor`). Or give its .csv export.")
    command = [str(ncu), "--import", str(report), *CSV_FLAGS]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = (result.stderr or result.stdout).strip().partition("\n")[0].removeprefix("==ERROR== ")
        raise InputError(f"{report}: cut short, or from a newer ncu ({cause}). Copy it again, or update ncu.")
    return result.stdout


def _number(text: str, metric: str) -> float:
    if text.lower() in _NOT_COLLECTED:
        return math.nan
    if not (match := _NUMBER.fullmatch(text)):
        raise InputError(f"cannot read {text!r}, the value of {metric}, as a number")
    whole = re.sub(r"[^-\d]", "", match["whole"])
    return float(f"{whole}.{match['decimals'] or 0}{match['exponent'] or ''}")


def _counters(row: dict[str, str]) -> Counters:
    # An absent metric is NaN, which passes through the arithmetic and becomes None at the end.
    def value(metric: str) -> float:
        return _number(row.get(metric, ""), metric)

    def present(metrics: dict[str, str]) -> dict[str, float]:
        return {label: value(metric) for label, metric in metrics.items() if math.isfinite(value(metric))}

    tensor_flops = Counter[str]()
    for metric, precision in _TENSOR_FLOPS.items():
        if value(metric) > 0:
            tensor_flops[precision] += round(value(metric))
    plain_flops = value(_CYCLES) * sum(flops * value(metric) for metric, flops in _FLOPS_EACH.items())
    numbers = {
        "seconds": value(_DURATION) / SECOND,
        "flops": plain_flops + tensor_flops.total(),
        "dram_bytes": sum(map(value, _DRAM_BYTES)),
        "peak_flops": 2 * math.prod(map(value, _PEAK_FMA)),
        "peak_bandwidth": math.prod(map(value, _PEAK_BANDWIDTH)),
        **{field: percent / 100 for field, percent in present(_PERCENTS).items()},
        **present(_COUNTS),
    }
    limits, stalls = present(_OCCUPANCY_LIMITS), present(_STALLS)
    worst_stalls = sorted(filter(stalls.__getitem__, stalls), key=stalls.__getitem__, reverse=True)
    return Counters(
        name=function_name(row["Kernel Name"]),
        device=row.get(_DEVICE),
        tensor_flops=dict(tensor_flops),
        occupancy_limiter=min(limits, key=limits.__getitem__, default=None),
        pipes={label: percent / 100 for label, percent in present(_PIPES).items()},
        stalls={label: stalls[label] / sum(stalls.values()) for label in worst_stalls},
        **{field: number for field, number in numbers.items() if math.isfinite(number)},
    )
