import weakref

import numpy as np
from PIL import Image

from nerfjax.simulation.output.preview import Video


def test_a_video_keeps_no_frame_in_memory_and_takes_them_in_any_order(tmp_path):
    video = Video(tmp_path / "v.webp", np.arange(4) / 20)
    for number in (2, 0, 3, 1):
        picture = Image.new("RGB", (33, 21), (60 * number, 0, 0))
        video.add(number, picture)
        held = weakref.ref(picture)
        del picture
        assert held() is None
    video.finish()
    with Image.open(tmp_path / "v.webp") as played:
        reds = [played.seek(number) or played.convert("RGB").getpixel((9, 9))[0] for number in range(played.n_frames)]
        assert (played.size, played.info["duration"]) == ((33, 21), 50)
    np.testing.assert_allclose(reds, [0, 60, 120, 180], atol=4)
    assert [file.name for file in tmp_path.iterdir()] == ["v.webp"]
