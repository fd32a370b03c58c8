"""The viewer in headless Chromium."""

import io
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from nerfjax import Gaussians, write_splats
from nerfjax.splat.gaussians import SH_DC
from nerfjax.viewer.frames import Eye
from nerfjax.viewer.subjects import SplatFileSubject
from nerfjax.viewer.viewer import Viewer

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

HEIGHT = 480
NAME = "<img src=x onerror=alert(1)> **{alert(2)}**.ply"
BALLS = np.array([[-1.0, 0, -1], [0.3, 0.8, 0], [0, -0.4, 1]])
"""Red, green and blue, from near to far."""


class Browser:
    def __init__(self, page, viewer):
        self.page, self.viewer = page, viewer

    def until(self, condition, drawing=True):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            for _ in range(6):
                if drawing:
                    self.viewer.update()
                self.page.wait_for_timeout(50)

    def picture(self):
        hidden = "body * { visibility: hidden !important } canvas { visibility: visible !important }"
        return np.array(Image.open(io.BytesIO(self.page.screenshot(style=hidden))).convert("RGB"), int)

    def choose(self, label, option):
        before = self.viewer.panel.settings
        self.page.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        self.until(lambda: self.viewer.panel.settings != before, drawing=False)


@pytest.fixture
def page(server):
    playwright = pytest.importorskip("playwright.sync_api")
    address, mishaps = f"http://127.0.0.1:{server.get_port()}/", []
    with playwright.sync_playwright() as driver:
        flags = ["--disable-quic", "--enable-unsafe-swiftshader"]
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = chromium.new_page(viewport={"width": 640, "height": HEIGHT}, base_url=address, reduced_motion="reduce")
        page.route(lambda url: not url.startswith(address), lambda x: (mishaps.append(x.request.url), x.abort()))
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        yield page
        chromium.close()
    assert not mishaps


def pixels_of(points, server):
    """Where the browser's own camera puts each point, as rows and columns."""
    (client,) = server.get_clients().values()
    camera = client.camera
    pose = Eye(camera.wxyz, camera.position, camera.fov, 1).camera(160).world_from_camera
    x, y, z = ((points - pose[:3, 3]) @ pose[:3, :3]).T
    focal = HEIGHT / 2 / np.tan(camera.fov / 2)
    return (HEIGHT / 2 + focal * y / z).astype(int), (camera.aspect * HEIGHT / 2 + focal * x / z).astype(int)


def test_a_splat_file_is_orbited_in_colour_and_depth(server, page, tmp_path):
    means = BALLS + np.array([4e5, 5e6, 0])
    sh = (np.eye(3)[:, None] - 0.5) / SH_DC
    write_splats(tmp_path / NAME, Gaussians(means, np.eye(4)[:3], np.full((3, 3), -2.3), np.full(3, 9.0), sh))
    subject, traces = SplatFileSubject(tmp_path / NAME, "xla"), []
    draw = subject.draw
    subject.draw = lambda *arguments: (traces.append(arguments[1].width), draw(*arguments))[1]
    viewer = Viewer(server, subject)
    browser = Browser(page, viewer)
    page.goto("/?fixedDpr=0.25")  # With no GPU, every pixel of the canvas is slow.
    browser.choose("Width", "160")

    def at_the_balls():
        return browser.picture()[pixels_of(np.asarray(subject.scene.means), server)]

    def shows_the_balls():
        return server.get_clients() and np.abs(at_the_balls() - 255 * np.eye(3)).max() < 70

    def eye():
        return next(iter(server.get_clients().values())).camera

    browser.until(shows_the_balls)
    assert page.locator("input:disabled").first.input_value() == NAME
    np.testing.assert_allclose(eye().position, subject.cameras[0].position, atol=1e-3)
    (_, green_row, blue_row), (red_column, green_column, _) = pixels_of(np.asarray(subject.scene.means), server)
    assert blue_row < green_row and red_column < green_column

    browser.choose("Show", "depth")
    browser.until(lambda: (x := at_the_balls().sum(axis=1))[0] > x[1] + 100 > x[2] + 200 > 250)
    browser.choose("Show", "colour")

    page.set_viewport_size({"width": 800, "height": HEIGHT})
    page.mouse.move(200, 400)
    page.mouse.down()
    page.mouse.move(150, 400)
    page.mouse.up()
    browser.until(lambda: eye().aspect > 1.5 and eye().position[0] > 0.3 and shows_the_balls())
    assert traces == [160]
