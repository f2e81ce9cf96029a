from xml.etree import ElementTree

import numpy as np
import pytest

from tests.learn.reference import perceptron
from tests.learn.test_laws import network
from withgrad import learn
from withgrad.learn import Layer, Learner, Network, Para, squared_error, to_learner, to_para
from withgrad.learn.pictures.layout import columns
from withgrad.learn.wiring import Step


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_laying_out_a_composite_keeps_its_meaning():
    rng = np.random.default_rng(0)
    for _ in range(40):
        middle = learn.residual(network(rng, 2, 2)) @ Network.zero(1) @ Network.discard(1)
        net = network(rng, 3, 3, 3) @ network(rng, 2, 1) >> middle @ network(rng, 1, 2, 3)
        para, params, a = to_para(net, np.tanh), net.init(rng), rng.normal(size=5)
        items = [item for column in columns(5, para.steps) for item in column if item.box]
        steps = tuple(Step(item.box, item.after, item.slots) for item in items)
        assert np.array_equal(Para._of(5, 5, steps, para.owners)(params, a), para(params, a))


def test_a_network_shows_each_connection_with_its_sign():
    layer = Layer(2, 2, [(0, 0), (0, 1), (1, 1)])
    figure = layer.draw(params=({"weights": [1, -1, 2], "bias": [0, 0]},))
    lines = figure.axes[0].collections[1]
    shown = zip(lines.get_segments(), lines.get_colors())
    found = {(start[1] > 0, end[1] > 0): colour[2] > colour[0] for (start, end), colour in shown}
    assert found == {(0, 0): True, (0, 1): False, (1, 1): True}


def test_a_diagram_names_its_parts():
    learner = to_learner(to_para(Layer(3, 2), np.tanh), squared_error, 0.1)
    shown = texts((learner >> learn.residual(Learner.swap(1, 1)) >> perceptron(2)).draw())
    assert {"Layer(3, 2, tanh)", "squared_error, Descent", "fire", "params[1]", "+"} <= set(shown)


def test_a_learner_shows_the_branches_of_its_network():
    net = Network.copy(2) >> (Layer(2, 8) >> Layer(8, 4)) @ Layer(2, 4) >> Network.add(4)
    learner = to_learner(to_para(net, np.tanh), squared_error, 0.1)
    figure = (perceptron(3) @ perceptron(1) >> learner).draw()
    places = {text.get_text(): text.get_position() for text in figure.axes[0].texts}
    (x, y), (deep_x, _), (shallow_x, shallow_y) = (
        places[f"Layer({sizes}, tanh)"] for sizes in ("2, 8", "8, 4", "2, 4")
    )
    assert x == shallow_x < deep_x < places["+"][0] and y < shallow_y
    assert places["params[4]"][1] > shallow_y and texts(figure).count("squared_error, Descent") == 1


def test_every_string_of_nested_diagrams_is_joined():
    rng = np.random.default_rng(0)

    def part(dom, cod):
        net = network(rng, dom, 2, 2) >> learn.residual(network(rng, 2, 2)) >> network(rng, 2, cod)
        return to_learner(to_para(Network.identity(1) @ net, np.tanh), squared_error, 0.1)

    for _ in range(3):
        figure = (part(2, 3) @ part(1, 1) >> Learner.swap(1, 5) >> part(5, 2)).draw()
        strings = [line.get_xydata() for line in figure.axes[0].lines if line.get_marker() != "o"]
        starts, ends = (np.array([string[k] for string in strings]) for k in (0, -1))
        boxes = [patch.get_bbox() for patch in figure.axes[0].patches if patch.get_zorder()]
        for end in ends[ends[:, 0] < ends[:, 0].max()]:
            assert np.isclose(starts, end).all(axis=1).any() or any(b.contains(*end) for b in boxes)


@pytest.mark.parametrize(
    "arrow",
    [
        Para(lambda p, a: a, 1, 1, name="<script>$\\oops$ -- &\0"),
        Network.identity(0),
        Para.identity(2),
        Layer(4096, 4096) >> Layer(4096, 1, []),
        learn.convolution(Layer(2, 2), 4, 2, padding=1) >> Network.discard(10),
    ],
)
def test_notebooks_get_valid_svg(arrow):
    tags = {
        element.tag.partition("}")[2]
        for element in ElementTree.fromstring(arrow._repr_svg_()).iter()
    }
    assert "svg" in tags and "script" not in tags


def test_files_and_the_loss_history(tmp_path):
    fit = perceptron(1).fit([1, 2, 3, 4], [0, 0, 1, 1], 5, validation=0.25, rng=0, compile=False)
    training = fit.plot(tmp_path / "loss.png").axes[0].lines[0]
    assert np.array_equal(training.get_ydata(), fit.losses / 3)
    Layer(2, 2).draw_diagram(tmp_path / "net.pdf")
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "net.pdf").read_bytes().startswith(b"%PDF")


def test_tied_parameters_are_marked_inside_a_learner():
    layer = Layer(2, 2)
    net = learn.tie(layer >> layer)
    shown = texts(to_learner(to_para(net, np.tanh), squared_error, 0.1).draw())
    assert shown.count("params[0], tied") == 2
