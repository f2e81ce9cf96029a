import collections
import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.learn.reference import assert_close
from withgrad.learn import Layer, Para, load, relu, save, to_para

VERSION_1 = Path(__file__).parent / "data" / "version1.safetensors"  # never write this again


def test_a_file_of_version_1_still_loads():
    layers = to_para(Layer(2, 2, [(0, 0), (0, 1), (1, 1)]) >> Layer(2, 1), relu)
    params = load(VERSION_1)
    model = layers >> Para(lambda p, a: p["scale"] * a, 1, 1, lambda rng: None)
    assert model(params, [1, -1]).tolist() == [3.25]
    assert params[2]["counts"][0] == 3 and params[2]["counts"][1].dtype == np.float32
    assert params[2]["unused"] is None
    assert repr(load(VERSION_1, like=params)) == repr(params)


def test_round_trip(tmp_path):
    strided = np.arange(12.0).reshape(3, 4).T[::2]
    params = ({"a'b": strided, 0: [1.5, np.float32(2), True]}, (), np.zeros((0, 2)), np.array(3))
    save(tmp_path / "p", params)
    loaded = load(tmp_path / "p")
    assert_close(loaded, params, 0)
    assert [type(x) for x in loaded[0][0]] == [float, np.float32, bool]
    assert safetensors.numpy.load_file(tmp_path / "p")["params[3]"] == 3


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    level: float


def test_classes_come_from_like(tmp_path):
    save(tmp_path / "p", (Line(np.ones(2), 3.0),))
    assert load(tmp_path / "p")[0].level == 3
    assert_close(load(tmp_path / "p", (Line(np.zeros(2), 0.0),)), (Line(np.ones(2), 3.0),))
    with pytest.raises(ValueError, match=r"params\[0\].slope.*\(2,\).*\(3,\)"):
        load(tmp_path / "p", (Line(np.zeros(3), 0.0),))


@pytest.mark.parametrize(
    "make",
    [
        lambda **fields: dataclasses.make_dataclass("Line", fields)(**fields),
        lambda **fields: collections.namedtuple("Line", fields)(**fields),
        collections.OrderedDict,
        dict,
    ],
    ids=["dataclass", "namedtuple", "OrderedDict", "dict"],
)
def test_like_is_filled_by_name(tmp_path, make):
    path = tmp_path / "p"
    save(path, [make(slope=1.0, note="text", level=make(b=2.0, a=3.0), unused=None)])
    like = [make(unused=None, level=make(a=0.0, b=0.0), note="", slope=0.0)]
    expected = [make(unused=None, level=make(a=3.0, b=2.0), note="text", slope=1.0)]
    assert repr(load(path, like)) == repr(expected)

    save(path, make(slope=1.0, level=2.0))
    for like, text in [
        (make(slope=0.0, height=0.0), "level.* has a value but `like` has nothing"),
        (make(slope=0.0, level=0.0, extra=0.0), "extra.* has nothing but `like` has a value"),
        (make(slope=0.0, level=None), "level.* has a value but `like` has nothing"),
        (make(slope=0.0, level=""), "level.* has shape .. but `like` has text"),
        ((0.0, 0.0), "`like` has a sequence"),
    ]:
        with pytest.raises(ValueError, match=text):
            load(path, like)


def test_no_damage_goes_unnoticed(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "p"
    for k in range(0, len(content), 7):
        for damaged in (content[:k], content[:k] + bytes([content[k] ^ 1]) + content[k + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged|version"):
                load(path)


def test_other_files_are_named(tmp_path):
    path = tmp_path / "p"
    safetensors.numpy.save_file({"w": np.ones(1)}, path)
    with pytest.raises(ValueError, match="not written by withgrad"):
        load(path)
    safetensors.numpy.save_file({}, path, {"format": "withgrad.params", "version": "2"})
    with pytest.raises(ValueError, match="version 2"):
        load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    save(tmp_path / "p", (1.0,))
    with pytest.raises(TypeError, match=r"params\[0\]"):
        save(tmp_path / "p", (print,))
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        save(tmp_path / "p", (2.0,))
    assert load(tmp_path / "p") == (1.0,) and os.listdir(tmp_path) == ["p"]
