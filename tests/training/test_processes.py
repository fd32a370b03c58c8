"""Two real processes on loopback, started as users start them."""

import json
import re
import shutil
import signal
import socket
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import nerfjax
from nerfjax import InputError
from nerfjax.cli.main import main
from nerfjax.runtime import cluster
from nerfjax.runtime.cluster import ClusterConfig
from nerfjax.training.checkpoint import Checkpoints
from tests.training import children
from tests.training.test_killed import assert_same_model, logged_steps, wait_for

SPLATS = ["--shard", "--splat.max_splats=101", "--splat.sh_degree=0", "--splat.ssim_weight=0"]
PHOTOS = 8


class Pair:
    """`each` has a further flag for each rank."""

    def __init__(self, folder, *arguments, each=((), ()), by_slurm=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.logs, self.children = [folder / f"{rank}.log" for rank in range(2)], []
        for rank, log in enumerate(self.logs):
            flags = [f"--cluster.coordinator=127.0.0.1:{port}", "--cluster.processes=2", f"--cluster.rank={rank}"]
            slurm = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "NTASKS": 2, "PROCID": rank, "LOCALID": rank}
            variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
            variables |= {"SLURM_STEP_NUM_NODES": "1", "JAX_COORDINATOR_PORT": str(port)}
            command = [*map(str, arguments), *each[rank], *([] if by_slurm else flags)]
            self.children.append(children.start(children.run_command, log, variables if by_slurm else {}, command))

    def finish(self, seconds=600):
        """The exit statuses, and what each printed."""
        deadline = time.monotonic() + seconds
        for child in self.children:
            child.join(deadline - time.monotonic())
        statuses = [child.exitcode for child in self.children]
        for child in self.children:
            child.kill()
        printed = [log.read_text() for log in self.logs]
        print(*printed, sep="\n")
        return statuses, printed


def last_words(log):
    """Those of an aborted process come from its child, a little after it has ended."""
    deadline = time.monotonic() + 60
    while "go on with --resume" not in log.read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    return log.read_text()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Frame 0 is held out. Of the rest, each process is due every other one."""
    folder, rng, frames = tmp_path_factory.mktemp("data"), np.random.default_rng(0), []
    for number in range(PHOTOS):
        Image.fromarray(rng.integers(150, size=(16, 16, 3), dtype=np.uint8)).save(folder / f"{number}.png")
        pose = np.eye(4) + np.eye(4, k=3) * number / 10
        frames.append({"file_path": f"{number}.png", "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"camera_angle_x": 1, "frames": frames}))
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """Stopped by a signal to the second process, and resumed."""
    folder = tmp_path_factory.mktemp("trained")
    command = "train", f"--data={data}", f"--out={folder / 'run'}", "--steps=100", "--resume", *SPLATS
    pair = Pair(folder, *command)
    wait_for(lambda: logged_steps(folder / "run"), pair.children[0])
    pair.children[1].terminate()
    assert pair.finish()[0] == [128 + signal.SIGTERM] * 2
    window = f"--window.out={folder / 'profile'}", "--window.start=90", "--window.steps=4"
    statuses, printed = Pair(folder, *command, *window, "--evals=1").finish()
    assert statuses == [0, 0]
    return folder, printed


def test_two_processes_train_and_resume_and_the_first_reports(trained):
    folder, (leader, follower) = trained
    assert "on 2 x cpu, sharded" in leader and "PSNR" in leader and "PSNR" not in follower
    metrics, log = json.loads((folder / "run/metrics.json").read_text()), (folder / "run/log.jsonl").read_text()
    assert (metrics["devices"], metrics["step"]) == (2, 100) and 0 < metrics["resumed_from"] < 100
    first, *_, last, scores = map(json.loads, log.splitlines())
    assert scores["held_out_psnr"] == metrics["psnr"]
    assert last["loss"] < 0.8 * first["loss"] and last["splats"] == 102
    assert logged_steps(folder / "run")[:-1] == sorted(set(logged_steps(folder / "run")))
    assert len(list((folder / "run/checkpoints/100/model").glob("ocdbt.process_*"))) == 2, "each wrote its part"


def test_each_process_has_a_capture_that_shows_its_collectives(trained, capsys):
    for rank in range(2):
        folder = trained[0] / f"profile/rank-{rank}"
        main(["report", f"--nsys={next(folder.rglob('*.xplane.pb'))}", f"--out={folder}"])
        report = json.loads((folder / "report.json").read_text())
        exchange = sum(stage["seconds"] for stage in report["stages"] if stage["name"] == "exchange")
        assert 0 < report["collective_seconds"] <= exchange + 1e-9
        assert "in collectives" in capsys.readouterr().out and "in collectives" in (folder / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("method", [["--method=flat-color"], SPLATS], ids=["flat-color", "splat"])
def test_a_run_survives_a_killed_process_and_a_stopped_one(method, data, tmp_path):
    run, unbroken, train = tmp_path / "run", tmp_path / "unbroken", ("train", f"--data={data}", "--steps=300", *method)
    command = *train, f"--out={run}", "--checkpoint_every=20", "--resume"

    for victim in (1, 0):
        pair, saved = Pair(tmp_path, *command), Checkpoints(run).latest() or 0
        wait_for(lambda saved=saved: (Checkpoints(run).latest() or 0) > saved, pair.children[0])
        pair.children[victim].kill()
        statuses, _ = pair.finish(60)
        assert all(statuses)
        said = last_words(pair.logs[1 - victim])
        assert re.search("nerfjax: a process of this run was killed or cut off.*--resume", said)
        assert "Traceback" not in said and saved < nerfjax.Run(run).step < 300

    pair, logged = Pair(tmp_path, *command), max(logged_steps(run))
    wait_for(lambda: max(logged_steps(run)) > logged, pair.children[0])
    pair.children[1].terminate()
    assert pair.finish(60)[0] == [128 + signal.SIGTERM] * 2
    assert nerfjax.Run(run).step == logged_steps(run)[-1] < 300, "a signal to either makes both save"

    assert Pair(tmp_path, *command, by_slurm=True).finish()[0] == [0, 0]
    assert Pair(tmp_path, *train, f"--out={unbroken}").finish()[0] == [0, 0]
    assert_same_model(run, unbroken)


def test_a_process_reads_only_its_own_photos_and_all_name_its_mistake(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    for number in (1, 3, 4):  # Only 4 is the second process's.
        (copy / f"{number}.png").write_bytes((copy / f"{number}.png").read_bytes()[:100])
    each = [f"--data={data}"], [f"--data={copy}"]
    statuses, printed = Pair(tmp_path, "train", f"--out={tmp_path / 'run'}", each=each).finish()
    assert statuses == [1, 1] and all("4.png" in said and "Traceback" not in said for said in printed)


def test_processes_with_different_runs_are_told_how_to_work_apart(data, tmp_path):
    each = [[f"--out={tmp_path / name}"] for name in "ab"]
    statuses, printed = Pair(tmp_path, "train", f"--data={data}", each=each, by_slurm=True).finish()
    assert statuses == [1, 1] and all("--cluster.processes=1" in said for said in printed)


@pytest.mark.slow
def test_simulate_divides_its_variants(tmp_path):
    (tmp_path / "fog.toml").write_text("variants = 3\n[weather]\nvisibility = { min = 20, max = 200 }\n")
    run = Path(__file__).parents[1] / "stored_runs/v1/drive"
    command = ["simulate", f"--run={run}", f"--scenario={tmp_path / 'fog.toml'}"]
    statuses, printed = Pair(tmp_path, *command, f"--out={tmp_path / 'two'}").finish()
    assert statuses == [0, 0] and "2 of 3 variants" in printed[0] and "1 of 3 variants" in printed[1]
    assert children.finish(children.run_command, tmp_path / "log", {}, [*command, f"--out={tmp_path / 'one'}"]) == 0
    one, two = (
        {path.relative_to(out): path.read_bytes() for path in out.rglob("*.*")}
        for out in (tmp_path / "one", tmp_path / "two")
    )
    assert one == two and Path("variants/0002.json") in one


@pytest.mark.parametrize(
    ("variables", "settings", "place"),
    [
        ({"NTASKS": 8, "PROCID": 0}, {}, (0, 1)),  # in a batch script, without srun
        ({"NTASKS": 8, "PROCID": 0, "STEP_NODELIST": "a", "STEP_NUM_TASKS": 1}, {}, (0, 1)),  # in salloc's shell
        ({"NTASKS": 8, "PROCID": 5, "STEP_NODELIST": "a[1-2]", "STEP_NUM_TASKS": 8}, {}, (5, 8)),
        ({"NTASKS": 8, "PROCID": 5, "STEP_NODELIST": "a[1-2]", "STEP_NUM_TASKS": 8}, {"processes": 1}, (0, 1)),
    ],
)
def test_a_process_finds_its_place_under_slurm(monkeypatch, variables, settings, place):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (ClusterConfig(**settings).number, ClusterConfig(**settings).size) == place


@pytest.mark.parametrize(
    ("slurm", "shown", "own"),
    [
        pytest.param({"STEP_NUM_NODES": 2}, "0,1,2,3", [0, 1, 2, 3], id="a task on each node"),
        pytest.param({}, "3", [0], id="a GPU bound to each task"),
        pytest.param({"GPUS_ON_NODE": 2}, "0,1", [1], id="tasks that see the same GPUs"),
        pytest.param({"GPUS_ON_NODE": 4}, "0,1,2,3", [2, 3], id="fewer tasks than GPUs"),
        pytest.param({"STEP_TASKS_PER_NODE": "3(x12),1"}, "0,1,2,3,4,5", [2, 3], id="a last node with fewer tasks"),
        pytest.param({"GPUS_ON_NODE": 4}, "2,3", [0, 1], id="two each, from srun"),
        pytest.param({"GPUS_ON_NODE": 4}, "", [2, 3], id="two each, from srun, not bound"),
        pytest.param({"GPUS_PER_TASK": "a100:2"}, "0,1", [0, 1], id="two each, from sbatch"),
        pytest.param({"TRES_PER_TASK": "cpu=8,gres/gpu:a100=2"}, "0,1,2,3", [2, 3], id="two each, not bound"),
    ],
)
def test_a_process_takes_the_gpus_that_slurm_gave_it(monkeypatch, slurm, shown, own):
    for name, value in ({"STEP_NODELIST": "a", "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1, "LOCALID": 1} | slurm).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
    assert ClusterConfig().own_gpus == own


def test_tasks_on_one_node_listen_on_loopback_alone(monkeypatch):
    for name, value in {"JOB_ID": 7, "STEP_NODELIST": "a", "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(cluster, "jax", jax := mock.Mock())
    cluster._connect(ClusterConfig())
    (address, *_), options = jax.distributed.initialize.call_args
    assert address == options["coordinator_bind_address"] and address.startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"processes": 2}, "give all of"),
        ({"coordinator": "localhost", "processes": 2, "rank": 0}, "HOST:PORT"),
        ({"coordinator": "localhost:9", "processes": 2, "rank": 2}, "no process 2 among 2"),
    ],
)
def test_a_wrong_cluster_flag_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        ClusterConfig(**settings)
