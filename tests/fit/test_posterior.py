"""What a posterior gives besides its draws, for a model whose posterior is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import withgrad as wg
from withgrad.fit import UncompiledWarning

Y, GROUP = np.array([1.0, 2, 3, 2, 2, 2, 6, 7, 8, 7, 7, 7, 7]), np.repeat([0, 1], [6, 7])
MEANS, COUNTS = np.array([2.0, 7]), np.array([6, 7])


def terms(p):
    return stats.norm.logpdf(Y, np.asarray(p["mean"])[GROUP], p["sd"])


def replicate(p, rng):
    return rng.normal(np.asarray(p["mean"])[GROUP], p["sd"])


@pytest.fixture(scope="module")
def posterior():
    start = {"mean": pd.Series(0.0, ["wet", "dry"]), "sd": 1.0}
    return wg.sample(terms, start, bounds={"sd": (2, 2)}, rng=0)


def test_a_frame_has_labels_and_a_fixed_parameter_is_no_problem(posterior):
    frame = posterior.to_frame()
    assert list(frame.index) == posterior.names == ["mean[wet]", "mean[dry]", "sd"]
    assert_allclose(frame["mean"], [*MEANS, 2], atol=0.05)
    assert_allclose(frame["sd"], [*(2 / np.sqrt(COUNTS)), 0], 0.1)
    assert frame["r_hat"].isna().tolist() == [False, False, True] and not posterior.problems
    assert posterior.ess()["mean"]["dry"] == frame["ess_bulk"]["mean[dry]"]


def test_derived_quantities_keep_their_tree_and_their_types(posterior):
    def contrast(p, limit):
        gap = p["mean"]["dry"] - p["mean"]["wet"]
        return {"gap": gap, "is_wide": gap > limit, "scaled": [gap / p["sd"], np.ones((2, 2))]}

    derived, means = posterior.derive(contrast, 5.0), posterior.draws["mean"]
    gap = means[..., 1] - means[..., 0]
    assert_array_equal(derived.draws["gap"], gap)
    assert_array_equal(derived.draws["is_wide"], gap > 5, strict=True)
    assert_array_equal(derived.draws["scaled"][1], np.ones((4, 1000, 2, 2)), strict=True)
    assert not derived.problems and "scaled[0]" in pickle.loads(pickle.dumps(derived)).summary()
    assert_array_equal(derived.derive(lambda q: 2 * q["gap"]).draws, 2 * gap)


def test_a_prediction_from_a_prediction_has_noise_of_its_own(posterior):
    effects = posterior.predict(lambda p, rng: rng.normal())
    assert_allclose(effects.predict(lambda effect, rng: rng.normal(effect)).draws.var(), 2, 0.1)


def test_a_list_of_numbers_is_an_array_and_nans_are_named(posterior):
    logs = posterior.derive(lambda p: [np.log(p["mean"][name] - 2) for name in ("wet", "dry")])
    assert_allclose(logs.draws[..., 1], np.log(posterior.draws["mean"][..., 1] - 2))
    assert logs.problems == ["Some draws of value[0] are NaN."] and np.isnan(logs.r_hat()[0])


def test_a_derived_quantity_must_keep_its_shape(posterior):
    with pytest.warns(UncompiledWarning), pytest.raises(ValueError, match="same shapes"):
        posterior.derive(lambda p: np.zeros(eval("1") + int(p["mean"]["wet"] > 2)))


def test_predictions_are_seeded_and_as_wide_as_they_should_be(posterior):
    new = posterior.predict(replicate).draws
    assert_allclose(new.mean(axis=(0, 1)), MEANS[GROUP], atol=0.15)
    assert_allclose(new.var(axis=(0, 1)), 4 + 4 / COUNTS[GROUP], 0.1)
    assert_array_equal(new, posterior.predict(replicate).draws)
    assert not np.array_equal(new, posterior.predict(replicate, rng=1).draws)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_leaves_one_out_as_the_closed_form_does(posterior):
    import arviz

    axes = {"coords": {"plot": list("abcdefghijklm")}, "dims": {"y": ["plot"]}}
    data = posterior.to_arviz(terms, replicate, **axes, observed=list(Y))
    assert_array_equal(
        data.posterior["mean"].sel(mean_dim_0="dry"), posterior.draws["mean"][..., 1]
    )
    assert_array_equal(data.posterior_predictive["y"], posterior.predict(replicate).draws)
    assert data.observed_data["y"].sel(plot="g") == 6
    others = COUNTS[GROUP] - 1
    rest = ((MEANS * COUNTS)[GROUP] - Y) / others
    exact = stats.norm.logpdf(Y, rest, 2 * np.sqrt(1 + 1 / others)).sum()
    assert arviz.loo(data).elpd_loo == pytest.approx(exact, abs=0.15)


def test_a_trace_plot_has_a_line_for_each_chain(posterior, tmp_path):
    figure = posterior.plot(tmp_path / "trace.svg", names="mean[dry]")
    dry, density = figure.axes[::2]
    assert (dry.get_ylabel(), density.get_ylabel()) == ("mean[dry]", "log density")
    assert_array_equal([line.get_ydata() for line in dry.lines], posterior.draws["mean"][..., 1])
    assert (tmp_path / "trace.svg").stat().st_size
    with pytest.raises(ValueError, match="'damp' is none of"):
        posterior.plot(names="damp")
    with pytest.raises(ValueError, match="nothing to show"):
        posterior.summary([])


def test_a_thousand_parameters_take_few_steps_and_few_lines():
    scales = np.exp(np.random.default_rng(0).normal(0, 2, 1000))

    def density(p):
        return -0.5 * (np.sum((p["x"] / scales) ** 2) + p["last"] ** 2)

    found = wg.sample(density, {"x": np.zeros(1000), "last": 0.0}, chains=2, draws=2000, rng=0)
    assert found.stats["n_steps"].mean() < 4
    assert np.mean((found.draws["x"] / scales) ** 2) == pytest.approx(1, abs=0.005)
    lines = found.summary().splitlines()
    assert len(lines) < 36 and "971 more" in found.summary()
    assert {"last", f"x[{found.ess('tail')['x'].argmin()}]"} < {
        line.split(" ")[0] for line in lines
    }
    assert len(found.summary(["last", "x[7]"]).splitlines()) < 6
