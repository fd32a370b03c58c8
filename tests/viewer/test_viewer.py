"""The viewer's decisions, with a stand-in for the browser."""

import contextlib
import socket
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

import nerfjax
from nerfjax.cli.main import main
from nerfjax.viewer import viewer as viewing
from nerfjax.viewer.server import serving
from nerfjax.viewer.subjects import SavedRun
from nerfjax.viewer.viewer import Viewer, train_in_view
from tests.training.flat_color import FlatColor, FlatColorConfig, grey_capture


def fit(folder, steps, **options):
    config = nerfjax.TrainConfig(steps=steps)
    return nerfjax.train(grey_capture(), folder, config, FlatColorConfig(rate=0.005), show_progress=False, **options)


def grey_of(run):
    return round(255 * run.scene()["color"][0])


def test_training_is_shown_as_it_goes_and_is_not_changed_by_it(server, client, tmp_path):
    watched = fit(tmp_path / "watched", 45, on_start=lambda trainer: train_in_view(server, tmp_path, trainer))
    greys = [int(picture[0, 0, 0]) for picture in client.pictures]
    assert len(greys) == 5 and greys == sorted(set(greys)) and greys[-1] == grey_of(watched)
    assert watched.scene() == fit(tmp_path / "alone", 45).scene()


def test_new_checkpoints_are_followed_without_compiling(server, client, tmp_path, monkeypatch):
    first = grey_of(fit(tmp_path, 10))
    viewer = Viewer(server, SavedRun(tmp_path, "xla"))
    viewer.update()
    viewer.update()
    with monkeypatch.context() as untraceable:
        untraceable.setattr(FlatColor, "render", None)
        second = grey_of(fit(tmp_path, 30, resume=True))
        viewer.update()
    assert [picture[0, 0, 0] for picture in client.pictures] == [first, second] and first < second

    monkeypatch.setattr(viewing, "SLOW_FRAME", 0)
    client.camera.position = (1, 0, 0)
    for _ in range(3):
        viewer.update()
    full = client.pictures[0].shape[1]
    assert [picture.shape[1] for picture in client.pictures[2:]] == [full // 4, full]

    client.camera.position = (2, 0, 0)
    connected = [{0: client}]  # until its frame is drawn
    monkeypatch.setattr(server, "get_clients", lambda: connected.pop() if connected else {})
    viewer.update()
    assert len(client.pictures) == 4


def test_it_listens_on_loopback_and_steps_past_a_taken_port(server):
    with serving(port=server.get_port()) as second:
        assert second.get_host() == "127.0.0.1" and second.get_port() > server.get_port()


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9000", "http://localhost:9000", 101),  # through a tunnel
        ("127.0.0.1:8080", "https://other.example", 403),
        ("other.example:8080", "http://other.example:8080", 403),
    ],
)
def test_only_its_own_page_may_open_the_websocket(server, host, origin, status):
    headers = {"Host": host, "Origin": origin, "Connection": "Upgrade", "Upgrade": "websocket"}
    headers |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
    with contextlib.closing(HTTPConnection("127.0.0.1", server.get_port(), timeout=10)) as connection:
        connection.request("GET", "/", headers=headers)
        assert connection.getresponse().status == status


def test_an_address_that_cannot_be_used_is_named(monkeypatch):
    pytest.importorskip("viser")

    def refuse(*_, **__):
        raise socket.gaierror(-2, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    with pytest.raises(nerfjax.InputError, match="--host=localhost: Name or service"), serving("localhost"):
        pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("view", "either --run or --splats"),
        ("view --run={tmp}", "not a run"),
        ("view --splats={tmp}/a.spz", "a.spz: No such file"),
        ("view --run={stored}", "[viewer]"),
    ],
)
def test_mistakes_get_one_message(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "viser", None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    stored = Path(__file__).parents[1] / "stored_runs" / "v1" / "splat"
    with pytest.raises(SystemExit):
        main([word.format(tmp=tmp_path, stored=stored) for word in arguments.split()])
    assert message in capsys.readouterr().err
