"""`nerfjax profile`, with stand-ins for nsys and ncu that hand back a real capture."""

import json
import sys

import pytest

from nerfjax.cli.main import main
from nerfjax.profiling.capture import nsight
from nerfjax.profiling.capture import passes as capture
from nerfjax.profiling.capture.window import REQUEST_VARIABLE
from tests.profiling.real_captures import edit, unpack

STAND_IN = """#!{python} -S
import json, os, pathlib, shutil, socket, sys
here, tool, arguments = pathlib.Path(__file__).parent, pathlib.Path(__file__).name, sys.argv[1:]
flags = dict(argument.split("=", 1) for argument in reversed(arguments) if "=" in argument)
if "--import" in flags:
    sys.exit(print((here / "counters.csv").read_text(), end=""))
if "--query-metrics" in arguments:
    sys.exit()
environment = dict(os.environ)
if tool == "nsys":  # What the launcher would run.
    os.chdir(arguments[-1])
    (connection := socket.socket(socket.AF_UNIX)).connect("launcher")
    command, environment, _ = json.load(connection.makefile())
    arguments += command
(here / f"{{tool}}.json").write_text(json.dumps([arguments, environment.get("{variable}")]))
if complaint := environment.get(f"{{tool}}_says"):
    print(complaint)
elif tool == "nsys":
    shutil.copy(here / "timeline.sqlite", flags["--output"] + ".sqlite")
    pathlib.Path(flags["--output"] + ".nsys-rep").write_text(f"in a layout of the future: {{environment}}")
else:
    print(environment)
    pathlib.Path(flags["--export"]).write_text(";".join(map("=".join, environment.items())))
sys.exit(int(environment.get(f"{{tool}}_status", 0)))
"""
PYTHON = [sys.executable, "script.py"]
TRAIN = [sys.executable, "-m", "nerfjax", "train", "--out=run"]


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Returns a function that gives the arguments a tool was run with, and the request made of the command."""
    folder = unpack("strided_access", tmp_path)
    for name in ("nsys", "ncu"):
        (folder / name).write_text(STAND_IN.format(python=sys.executable, variable=REQUEST_VARIABLE))
        (folder / name).chmod(0o755)
        monkeypatch.setattr(capture, f"find_{name}", lambda name=name: folder / name)
    monkeypatch.setattr(nsight, "has_gpu", lambda: True)
    monkeypatch.setattr(nsight, "gpu_loads", list)
    monkeypatch.setattr(nsight, "has_libdw", lambda: True)
    return lambda name: json.loads((folder / f"{name}.json").read_text())


@pytest.fixture
def profile(tmp_path):
    def profile(command, *flags):
        main(["profile", f"--out={tmp_path / 'out'}", *flags, "--", *command])
        return json.loads((tmp_path / "out" / "report.json").read_text())

    return profile


@pytest.fixture
def refusal(profile, capsys):
    def refusal(command, *flags):
        with pytest.raises(SystemExit, match="1"):
            profile(command, *flags)
        return capsys.readouterr().err

    return refusal


def test_our_command_is_captured_in_its_window_then_its_hot_kernels_are_measured(tools, profile):
    report = profile(TRAIN)
    assert report["findings"][0]["kind"] == "uncoalesced_access"
    assert not report["missing"]

    (nsys, first), (ncu, second) = tools("nsys"), tools("ncu")
    assert {"--nvtx-domain-exclude=TSL", "--capture-range=cudaProfilerApi"} <= set(nsys)
    assert {"--kernel-name=regex:^(loop_add_fusion)$", "--profile-from-start=off"} <= set(ncu)
    assert ncu[ncu.index("--clock-control") + 1] == "none"
    assert json.loads(first) | {"profiler": "ncu"} == json.loads(second)


def test_another_command_is_captured_whole_and_reaches_both_tools_untouched(tools, profile):
    command = [*PYTHON, "--help", "--flagfile=absent", "--", "two words", "$HOME;", ""]
    profile(command, "--kernels=8")
    for name in ("nsys", "ncu"):
        arguments, request = tools(name)
        assert (arguments[-len(command) :], request) == (command, None)
    assert "--capture-range=cudaProfilerApi" not in tools("nsys")[0]


def test_no_file_holds_the_environment(tools, profile, monkeypatch, tmp_path):
    for name, value in {"TOKEN": "", "MY_TOKEN": "hunter2", "PW": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    edit(tmp_path / "strided_access", "INSERT INTO StringIds VALUES (999999, ?)", "TERM=xterm\0MY_TOKEN=hunter2")
    profile(TRAIN)
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert {"timeline.sqlite", "counters.ncu-rep", "counters.log"} <= files.keys()
    assert not [name for name, content in files.items() if b"hunter2" in content]


def test_a_timed_capture_may_end_by_stopping_the_command(tools, profile, monkeypatch):
    monkeypatch.setenv("nsys_status", "143")
    assert profile(PYTHON, "--delay=5", "--duration=2", "--kernels=8")["kernels"]
    assert {"--delay=5", "--duration=2"} <= set(tools("nsys")[0])
    assert "--kill=yes" in tools("ncu")[0]


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers"),
        ("==WARNING== Note: clocks\n==ERROR== LibraryNotLoaded.", "no kernel. LibraryNotLoaded."),
    ],
)
def test_when_ncu_fails_the_timeline_is_reported_alone(tools, profile, monkeypatch, said, expected):
    monkeypatch.setenv("ncu_says", said)
    report = profile(PYTHON, "--kernels=8")
    assert report["kernels"][0]["launches"] == 40
    assert expected in report["missing"][0]


@pytest.mark.parametrize(("command", "flags"), [(PYTHON, []), (PYTHON, ["--marked"]), (TRAIN, ["--nomarked"])])
def test_any_other_command_is_run_once(tools, profile, command, flags):
    assert "Give --kernels=8" in profile(command, *flags)["missing"][0]
    with pytest.raises(FileNotFoundError):
        tools("ncu")


def test_no_kernels_means_no_second_run(tools, profile):
    assert "--kernels is 0" in profile(TRAIN, "--kernels=0")["missing"][0]
    assert json.loads(tools("nsys")[1])["scratch"] is None
    with pytest.raises(FileNotFoundError):
        tools("ncu")


def test_what_the_command_says_of_its_window_stays_in_the_report(profile, monkeypatch, tools, tmp_path):
    record = nsight.record_timeline

    def record_with_a_note(*arguments):
        (tmp_path / "out" / "context.json").write_text(json.dumps({"missing": ["A buffer grew."]}))
        return record(*arguments)

    monkeypatch.setattr(nsight, "record_timeline", record_with_a_note)
    own, ours = profile(TRAIN, "--kernels=0")["missing"]
    assert own == "A buffer grew." and "--kernels is 0" in ours


def test_each_process_finds_its_baseline_in_an_earlier_out(tools, tmp_path):
    def baseline_of(out, rank, *flags):
        cluster = "--cluster.coordinator=127.0.0.1:1", "--cluster.processes=3", f"--cluster.rank={rank}"
        main(["profile", f"--out={tmp_path / out}", *flags, "--", *TRAIN, *cluster])
        report = tmp_path / out / f"rank-{rank}" / "report.json"
        facts = json.loads(report.read_text())
        report.write_text(json.dumps(facts | {"step_seconds": 10 + rank}))
        return facts["baseline"] and facts["baseline"]["time"]["before"] - 10

    for rank in range(2):
        baseline_of("before", rank)
    assert baseline_of("after", 1, f"--baseline={tmp_path / 'before'}") == 1
    assert baseline_of("after", 2, f"--baseline={tmp_path / 'before'}") == 0


@pytest.mark.parametrize(
    ("owner", "probe", "fix"), [(capture, "find_nsys", "conda install"), (nsight, "has_libdw", "apt install libdw1")]
)
def test_what_keeps_nsys_from_running_is_named_with_its_fix(tools, refusal, monkeypatch, owner, probe, fix):
    monkeypatch.setattr(owner, probe, lambda: None)
    assert fix in refusal(["true"])


def test_a_failing_command_gets_no_report(tools, refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("nsys_status", "3")
    assert "script.py` failed with status 3" in refusal(PYTHON)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["timeline.sqlite"]


def test_a_window_that_is_never_marked_is_explained(tools, refusal, monkeypatch):
    monkeypatch.setenv("nsys_says", "No reports were generated")
    assert "never called cuProfilerStart" in refusal(PYTHON, "--marked")


def test_a_folder_in_use_is_left_alone(tools, refusal, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("earlier")
    assert "not an empty folder" in refusal(PYTHON)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ([], [], "nothing to run"),
        (["no-such-program"], [], "no such program"),
        (TRAIN, ["--duration=3"], "--window.start"),
        (TRAIN, ["--baseline=absent"], "holds no report.json"),
    ],
)
def test_a_mistake_is_caught_before_anything_runs(tools, refusal, tmp_path, command, flags, message):
    assert message in refusal(command, *flags)
    assert not (tmp_path / "out").exists()
