"""Neural networks as scikit-learn estimators, with the parameter names of its MLPs."""

from __future__ import annotations

import itertools
import numbers
import warnings
from typing import Any, Self

import numpy as np

from withgrad import learn
from withgrad.extras import import_extra

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.exceptions import ConvergenceWarning  # noqa: E402
from sklearn.model_selection import train_test_split  # noqa: E402
from sklearn.utils import check_random_state, check_scalar  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["NetworkClassifier", "NetworkRegressor"]

_ACTIVATIONS = {
    "identity": learn.identity,
    "logistic": learn.sigmoid,
    "tanh": np.tanh,
    "relu": learn.relu,
}


class _NetworkEstimator(BaseEstimator):
    _error: Any

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float = 1e-3,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        standardize: bool = True,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.standardize = standardize

    def _checked(self, name: str, kind: type, least: float, inclusive: bool = True) -> Any:
        bounds = "left" if inclusive else "neither"
        return check_scalar(
            getattr(self, name), name, kind, min_val=least, include_boundaries=bounds
        )

    def _para(self, n_in: int, n_out: int) -> learn.Para:
        activation = _ACTIVATIONS.get(self.activation, self.activation)
        if not callable(activation):
            raise ValueError(
                f"activation must be a function or one of {[*_ACTIVATIONS]}, not {activation!r}"
            )
        widths = [n_in, *np.atleast_1d(self.hidden_layer_sizes).tolist()]
        for width in widths:
            check_scalar(width, "hidden_layer_sizes", numbers.Integral, min_val=1)
        network = learn.Network.identity(n_in)
        for before, after in itertools.pairwise(widths):
            network = network >> learn.Layer(before, after)
        last = learn.Layer(widths[-1], n_out, activation=learn.identity)
        return learn.to_para(network >> last, activation)

    def _learner(self, para: learn.Para, batch_size: int) -> learn.Learner:
        """scikit-learn averages the error over a batch, where a learner sums it."""
        step = self._checked("learning_rate_init", numbers.Real, 0, inclusive=False)
        solver: learn.Optimizer
        if self.solver == "adam":
            solver = learn.Adam(self.beta_1, self.beta_2, self.epsilon * batch_size)
        elif self.solver == "sgd":
            solver = (learn.Nesterov if self.nesterovs_momentum else learn.Momentum)(self.momentum)
            step = step / batch_size
        else:
            raise ValueError(f"solver must be 'adam' or 'sgd', not {self.solver!r}")
        penalty = learn.WeightDecay(float(self._checked("alpha", numbers.Real, 0)))
        return learn.to_learner(para, self._error, step, penalty >> solver)

    def _resumes(self) -> bool:
        return self.warm_start and hasattr(self, "coefs_")

    def _scaling(
        self, table: np.ndarray, least_of_range: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.standardize:
            return np.zeros(table.shape[1]), np.ones(table.shape[1])
        mean, spread = table.mean(axis=0), table.std(axis=0)
        spread = np.maximum(spread, least_of_range * np.ptp(table, axis=0))
        return mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1.0)

    def _params(self) -> tuple[dict[str, np.ndarray], ...]:
        return tuple({"weights": w, "bias": b} for w, b in zip(self.coefs_, self.intercepts_))

    def _fit(self, X: np.ndarray, Y: np.ndarray, strata: np.ndarray | None) -> Self:
        seed = check_random_state(self.random_state).randint(2**31)
        if not self._resumes():
            # By its deviation alone, a feature that is rarely nonzero would drown out the others.
            self.x_mean_, self.x_scale_ = self._scaling(X, least_of_range=0.25)
        X, validation = (X - self.x_mean_) / self.x_scale_, None
        if self.early_stopping:
            X, held_X, Y, held_Y = train_test_split(
                X, Y, test_size=self.validation_fraction, random_state=seed, stratify=strata
            )
            validation = held_X, held_Y
        is_auto = self.batch_size == "auto"
        size = min(200 if is_auto else self._checked("batch_size", numbers.Integral, 1), len(X))
        watched_rows = len(X if validation is None else validation[0])
        para = self._para(X.shape[1], Y.shape[1])
        fit = self._learner(para, size).fit(
            X,
            Y,
            self._checked("max_iter", numbers.Integral, 1),
            size,
            self._params() if self._resumes() else None,
            seed,
            shuffle=self.shuffle,
            validation=validation,
            patience=self._checked("n_iter_no_change", numbers.Integral, 1) + 1,
            tolerance=self._checked("tol", numbers.Real, 0) * watched_rows,
            progress=bool(self.verbose),
        )
        self.para_ = para
        self.coefs_ = [entry["weights"] for entry in fit.params]
        self.intercepts_ = [entry["bias"] for entry in fit.params]
        self.loss_curve_, self.n_iter_ = (fit.losses / len(X)).tolist(), len(fit.losses)
        self.loss_ = self.loss_curve_[-1] if self.loss_curve_ else np.nan
        if fit.stopped == "epochs":
            message = f"the loss had not settled after max_iter={self.max_iter} epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coefs_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return self.para_(self._params(), (X - self.x_mean_) / self.x_scale_)


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """A dense network trained on half the squared error, in place of `MLPRegressor`.

    With `standardize`, the default, it centres and scales each feature and target.
    `activation` may also be a function. Early stopping watches the validation loss.
    """

    _error = learn.half_squared_error

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(
            self,
            X,
            y,
            dtype=np.float64,
            multi_output=True,
            y_numeric=True,
            reset=not self._resumes(),
        )
        Y = np.asarray(y, np.float64).reshape(len(y), -1)
        if not self._resumes():
            self.y_mean_, self.y_scale_ = self._scaling(Y)
        return self._fit(X, (Y - self.y_mean_) / self.y_scale_, None)

    def predict(self, X: Any) -> np.ndarray:
        Y = self._outputs(X) * self.y_scale_ + self.y_mean_
        return Y[:, 0] if Y.shape[1] == 1 else Y

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """A dense network trained on softmax cross entropy, in place of `MLPClassifier`.

    With `standardize`, the default, it centres and scales each feature.
    `activation` may also be a function. Early stopping watches the validation loss.
    """

    _error = learn.softmax_cross_entropy
    classes_: np.ndarray

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, reset=not self._resumes())
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}, so there is nothing to learn")
        if self._resumes() and not np.array_equal(classes, self.classes_):
            raise ValueError(f"warm_start needs the classes {self.classes_} again, not {classes}")
        self.classes_ = classes
        return self._fit(X, labels[:, None] == np.arange(len(classes)), labels)

    def predict_proba(self, X: Any) -> np.ndarray:
        return learn.softmax(self._outputs(X))

    def predict(self, X: Any) -> np.ndarray:
        best = np.argmax(self._outputs(X), axis=1)
        return self.classes_[best]
