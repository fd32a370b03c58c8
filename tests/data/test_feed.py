import contextlib
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

import nerfjax
from nerfjax.data import feed as feed_module
from nerfjax.data.feed import Feed
from nerfjax.data.media import images
from nerfjax.data.media.pictures import picture_names
from tests.data.tiny_captures import write_photos
from tests.training.flat_color import grey_capture


def dealt(feed, steps):
    """The index, grey level and pose of the view that is due at each step."""
    due = []
    for step in steps:
        views = jax.device_get(feed.views(step))
        slot = views.order[step % len(views.order)]
        due.append((views.indices[slot], views.images[slot, 0, 0, 0], views.cameras.position[slot, 0]))
    return due


@pytest.mark.parametrize("views_that_fit", [0, 12])
def test_streaming_deals_what_residence_does_even_after_going_back(views_that_fit):
    capture = grey_capture(levels=range(1, 14), held_out_level=200)
    resident, streamed = (Feed(capture, steps=30, downscale=1, seed=3, memory=n * 1280) for n in (13, views_that_fit))
    steps = [*range(20), *range(7, 30)]
    assert resident.is_resident and not streamed.is_resident
    assert dealt(streamed, steps) == dealt(resident, steps)
    expected = [(i, i + 1, pytest.approx(i / 6 - 1)) for i in range(13)]
    assert sorted(dealt(resident, range(13, 26))) == expected
    streamed.close()


def test_streaming_decodes_again_only_what_the_device_has_no_room_for(monkeypatch):
    decoded, load_view = [], images.load_view
    monkeypatch.setattr(images, "load_view", lambda frame, *rest: decoded.append(frame.name) or load_view(frame, *rest))
    monkeypatch.setattr(feed_module, "MAX_WINDOW", 2)
    feed = Feed(grey_capture(levels=range(20)), steps=40, downscale=1, seed=0, memory=18 * 1280)
    assert len(decoded) == 20
    dealt(feed, range(40))
    feed.close()
    assert set(decoded[20:]) == {f"{i}.png" for i in range(8, 20)}


@pytest.mark.parametrize("memory", [1e9, 0], ids=["resident", "streamed"])
def test_mixed_sizes_are_padded_and_masked_with_their_own_intrinsics(memory):
    large, small = grey_capture(size=16).frames[0], grey_capture(size=12).frames[1]
    feed, found = Feed(nerfjax.Capture((large, small)), steps=2, downscale=1, seed=0, memory=memory), set()
    for views in jax.device_get([feed.views(0), feed.views(1)]):
        assert views.images.shape[1:] == (16, 16, 4)
        assert (views.masks == views.images.any(axis=-1)).all()
        found.update(
            zip(
                views.masks.sum(axis=(1, 2)),
                views.masks[:, 8].argmax(axis=1),
                views.cameras.intrinsics[:, 2],
                strict=True,
            )
        )
    feed.close()
    assert found == {(256, 0, 8), (144, 2, 2 + 6)}


def times_open(file):
    """Other threads of the process open and close files of their own at any time."""
    count = 0
    for descriptor in Path("/dev/fd").iterdir():
        with contextlib.suppress(OSError):
            count += descriptor.samefile(file)
    return count


@pytest.mark.optimized
@pytest.mark.parametrize("memory", [1e9, 0], ids=["resident", "streamed"])
def test_the_host_holds_few_photos_at_a_time_and_closes_their_files(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(images, "THREADS", 2)
    write_photos(tmp_path, "a.jpg", size=(128, 128))
    camera, count = grey_capture(size=128).frames[0].camera, 120
    capture = nerfjax.Capture([nerfjax.Frame(str(i), camera, tmp_path / "a.jpg") for i in range(count)])

    def deal_an_epoch():
        feed = Feed(capture, steps=count, downscale=1, seed=0, memory=memory)
        assert all(feed.views(step).images.shape[1] == 128 for step in range(count))
        feed.close()

    deal_an_epoch()  # This one compiles.
    tracemalloc.start()
    deal_an_epoch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < count * 128 * 128 * 4 / 3
    with (tmp_path / "a.jpg").open():
        assert times_open(tmp_path / "a.jpg") == 1


def test_extras_go_to_the_device_once():
    feed = Feed(grey_capture(), steps=2, downscale=1, seed=0, memory=0, extras={"ranges": np.arange(3)})
    first, second = (feed.views(step).extras["ranges"] for step in range(2))
    feed.close()
    assert first is second and isinstance(first, jax.Array) and first.tolist() == [0, 1, 2]


def test_picture_names_are_stems_unless_they_clash_and_never_leave_their_folder():
    frames = ["images/a.jpg", "train/r_0.png", "test/r_0.png", "../../b.jpg", "b.png", "x.1.JPG"]
    assert picture_names(frames) == ["a.png", "train_r_0.png", "test_r_0.png", "b.png", "b_.png", "x.1.png"]
