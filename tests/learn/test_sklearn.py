import numpy as np
import pytest
from sklearn import datasets, model_selection, neural_network
from sklearn.utils.estimator_checks import check_estimator

from withgrad.sklearn import NetworkClassifier, NetworkRegressor

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning"),
    pytest.mark.filterwarnings("error:training uncompiled"),
]


@pytest.mark.parametrize("estimator", [NetworkClassifier(), NetworkRegressor()])
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    ("ours", "load", "least"),
    [
        (NetworkClassifier, datasets.load_digits, 0.97),
        (NetworkRegressor, datasets.load_diabetes, 0.25),
    ],
)
def test_the_defaults_learn_well(ours, load, least):
    X, test_X, y, test_y = model_selection.train_test_split(*load(return_X_y=True), random_state=0)
    assert ours(random_state=0).fit(X, y).score(test_X, test_y) > least


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_settings_mean_what_they_do_in_scikit_learn(solver):
    X, y = datasets.make_regression(30, 3, random_state=0)
    settings = {"solver": solver, "alpha": 0.5, "max_iter": 20, "warm_start": True}
    settings["n_iter_no_change"] = 100
    settings["epsilon"] = 1e-30  # their Adam adds it before the bias correction, ours after
    theirs = neural_network.MLPRegressor(hidden_layer_sizes=(6,), random_state=0, **settings).fit(
        X, y / 100
    )
    ours = NetworkRegressor((6,), standardize=False, **settings).fit(X, y)
    ours.coefs_ = [weights.copy() for weights in theirs.coefs_]
    ours.intercepts_ = [bias.copy() for bias in theirs.intercepts_]
    expected = theirs.fit(X, -y / 100).predict(X)
    np.testing.assert_allclose(ours.fit(X, -y / 100).predict(X), expected, rtol=0, atol=1e-12)


def test_early_stopping_with_named_classes():
    X, y = datasets.load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    model = NetworkClassifier(early_stopping=True, random_state=0, max_iter=5000).fit(X, names)
    assert model.n_iter_ < 5000 and model.score(X, names) > 0.9
