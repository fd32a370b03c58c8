import pytest

from nerfjax.data.labels import Kind
from nerfjax.runtime.errors import InputError
from nerfjax.simulation.scenario import Scenario

TEXT = """variants = 20
seed = 3

[ego]
shift = { min = -1, max = 2.5 }

[[actors]]
id = { min = 0, max = 1 }
move = [{ min = 0, max = 5 }, 1, 0]
"""


def scenario(tmp_path, text):
    (tmp_path / "s.toml").write_bytes(text.encode())
    return Scenario(tmp_path / "s.toml")


def test_ranges_give_variants_that_only_the_seed_changes(tmp_path):
    variants = [*map(scenario(tmp_path, TEXT).variant, range(20))]
    shifts = {edits.ego.shift for edits in variants}
    assert len(shifts) == 20 and -1 <= min(shifts) < 0 and 1.5 < max(shifts) <= 2.5
    assert {edits.actors[0].id for edits in variants} == {0, 1} and variants[0].actors[0].move[1:] == (1, 0)
    foggy = scenario(tmp_path, "weather.visibility = { min = 10, max = 20 }\n" + TEXT).variant(7)
    assert (foggy.ego, foggy.actors) == (variants[7].ego, variants[7].actors)
    assert scenario(tmp_path, TEXT.replace("seed = 3", "seed = 4")).variant(7).ego != foggy.ego


def test_a_file_as_editors_save_it_reads_the_same(tmp_path):
    saved = "\ufeff\r\n" + TEXT.replace("\n", " \t\r\n\r\n")
    assert scenario(tmp_path, saved).variant(1) == scenario(tmp_path, TEXT).variant(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[weather]\nvisibilty = 50",
            r"weather.visibilty is not a setting \(did you mean visibility\?\).*visibility, rain",
        ),
        ("weather.rain = -1", "weather.rain must be a number of millimetres an hour from 0 to 300.*not -1"),
        ("light.dusk = { min = 0, max = 2 }", "light.dusk must be a number from 0 to 1.*not 2"),
        ("ego.shift = { min = 2, max = 1 }", "ego.shift: min must be at most max"),
        ("ego.shift = [1, 2]", r"ego.shift must be a number.*\{ min = \.\.\., max = \.\.\. \}; not a list of 2"),
        ("ego.shift = nan", "ego.shift must be a number.*not nan"),
        ("ego.initial_speed = 2", "ego: initial_speed holds until start"),
        ("ego.speed = true", "ego.speed must be a number.*not true"),
        ("ego.path = [[1, 0, 0], [1, 5, 0]]", "ego: path needs two rows or more"),
        ("ego.path = [[1, 0]]", r"ego.path\[0\] must be a list of 3 numbers"),
        ("variants = { min = 1, max = 2 }", "variants must be a whole number from 1 to 10,000; not a table"),
        ('cameras.rear.lens = "wide"', 'cameras.rear.lens must be "pinhole" or "opencv" or .*; not "wide"'),
        ("cameras.rear.width = 64.5", "cameras.rear.width must be a whole number of pixels from 16"),
        ("[[cameras]]", r"cameras must hold tables by name, each headed \[cameras.NAME\]"),
        ("[actors]\nid = 1", r"actors must be a list of tables, each headed \[\[actors\]\]"),
        ("[[actors]]\nremove = true", r"actors\[0\].id is missing"),
        ("[[actors]]\nid = 1\nremove = 1", r"actors\[0\].remove must be true or false; not 1"),
        ("[[obstacles]]\nat = [1, 2]", r"obstacles\[0\]: give one of shape, splats, run"),
        ('[[obstacles]]\nat = [1, 2]\nshape = "box"\nup = "z"', "up does not go with shape, which takes size, color"),
        ("seed = 1\n[ego", "line 2|end of document"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_allowed(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"s\.toml: .*({message})"):
        scenario(tmp_path, text)


@pytest.mark.parametrize(
    ("label", "nuscenes", "nurec"),
    [
        ("Person_sitting", "human.pedestrian.adult", "person"),
        ("Cyclist", "vehicle.bicycle", "rider"),
        ("Pickup Truck", "vehicle.truck", "automobile"),
        ("SCHOOL_BUS", "vehicle.bus.rigid", "bus"),
        ("REGULAR_VEHICLE", "vehicle.car", "automobile"),
        ("human.pedestrian.construction_worker", "human.pedestrian.construction_worker", "person"),
        ("static_object.bicycle_rack", "static_object.bicycle_rack", "static_object.bicycle_rack"),
        ("MOBILE_PEDESTRIAN_CROSSING_SIGN", "MOBILE_PEDESTRIAN_CROSSING_SIGN", "MOBILE_PEDESTRIAN_CROSSING_SIGN"),
        ("traffic cone", "movable_object.trafficcone", "traffic cone"),
    ],
)
def test_labels_in_others_words(label, nuscenes, nurec):
    assert Kind.of(label) == (nuscenes, nurec)
