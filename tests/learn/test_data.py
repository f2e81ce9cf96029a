import pickle

import numpy as np
import pandas as pd
import pytest

from withgrad import learn

X = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["a", "b"])
LABELS = (X.a > 0).to_numpy(int)


def fitted(X, Y, error=learn.squared_error, outputs=1, **options):
    model = learn.dropout(2, 0.1) >> learn.to_para(learn.Layer(2, outputs), learn.sigmoid)
    return learn.to_learner(model, error, 0.01).fit(X, Y, 2.0, rng=0, compile=False, **options)


@pytest.mark.parametrize("labels", [2 * LABELS - 1, LABELS + 1])
def test_cross_entropy_refuses_other_codes_for_two_classes(labels):
    with pytest.raises(ValueError, match="targets from 0 to 1"):
        fitted(X, labels, learn.cross_entropy)


def test_softmax_takes_a_column_of_classes_and_needs_two_outputs():
    column = fitted(X, pd.DataFrame(LABELS), learn.softmax_cross_entropy, 2)
    assert np.array_equal(column.losses, fitted(X, LABELS, learn.softmax_cross_entropy, 2).losses)
    with pytest.raises(ValueError, match="at least two"):
        fitted(X, 0 * LABELS, learn.softmax_cross_entropy)


def test_reordered_columns_are_refused():
    with pytest.raises(ValueError, match="another order"):
        fitted(X, LABELS).predict(X[["b", "a"]])
    with pytest.raises(ValueError, match="validation X .* another order"):
        fitted(X, LABELS, validation=(X[["b", "a"]], LABELS))


def test_a_missing_value_of_pandas_is_located():
    gappy = X.convert_dtypes()
    gappy.iloc[4, 1] = pd.NA
    with pytest.raises(ValueError, match="NaN in row 4, column 1"):
        fitted(gappy, LABELS)


def test_a_fit_with_dropout_pickles():
    fit = fitted(X, LABELS)
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(X), fit.predict(X))
