"""Read handwritten digits with a small convolutional network, then draw it and save it."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from withgrad import learn
from withgrad.learn import Layer, Para, convolution, to_learner, to_para

CHANNELS = 8


def strongest(p, window):
    return window.reshape(-1, CHANNELS).max(axis=0)


def build_model():
    features = convolution(Layer(3 * 3, CHANNELS), shape=(8, 8), window=3, padding=1)
    pooling = convolution(Para(strongest, 4 * CHANNELS, CHANNELS), (8, 8), window=2, stride=2)
    scores = to_para(Layer(pooling.cod, 10), learn.identity)
    return to_para(features, learn.relu) >> pooling >> learn.dropout(pooling.cod, 0.1) >> scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60, help="most passes over the data")
    parser.add_argument("--output", type=Path, default=Path("digits"), help="folder to write to")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    X, is_test = pixels / 16, rng.random(len(labels)) < 0.25

    model = build_model()
    learner = to_learner(model, learn.softmax_cross_entropy, 0.01, learn.Adam())
    fit = learner.fit(
        X[~is_test], labels[~is_test], options.epochs, 32, rng=rng, validation=0.15, patience=10
    )
    accuracy = np.mean(fit.predict(X[is_test]).argmax(axis=1) == labels[is_test])
    print(f"{accuracy:.1%} of the test digits are right after {len(fit.losses)} epochs.")

    model.draw(options.output / "model.svg")
    fit.plot(options.output / "loss.svg")
    learn.save(options.output / "params.safetensors", fit.params)
    print(f"Wrote model.svg, loss.svg and params.safetensors to {options.output}.")


if __name__ == "__main__":
    main()
