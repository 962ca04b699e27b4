"""Does the top layer of an MNIST DBM earn its place?

python -m benchmarks.top_layer RUN
"""

from __future__ import annotations

import argparse
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

import gpuboltz
from gpuboltz import Model
from gpuboltz.data import Dataset, load, mnist_labels


def without_top(model: Model, rows: Dataset) -> Model:
    """The top layer removed, and its mean input folded into the bias below."""
    mean = gpuboltz.transform(model, rows).mean(axis=0)
    *lower, below, _ = model.layers
    folded = replace(below, bias=below.bias + model.weights[-1] @ mean)
    return replace(model, layers=[*lower, folded], weights=model.weights[:-1])


def test_error(train: np.ndarray, test: np.ndarray) -> float:
    """Of logistic regression with scikit-learn's default penalty, in percent."""
    centre = train.mean(axis=0)  # changes no prediction, and L-BFGS converges sooner
    fitted = LogisticRegression(max_iter=300).fit(train - centre, mnist_labels("train"))
    return 100 * (1 - fitted.score(test - centre, mnist_labels("test")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    model = gpuboltz.load(parser.parse_args().run)
    splits = [load("mnist", split=split) for split in ("train", "test")]
    score = gpuboltz.evaluate(without_top(model, splits[0]), chains=128, temperatures=10_000, raise_rows=0)
    print(f"without the top layer: {score.log_likelihood:.2f} +- {score.log_z_stderr:.2f} nats")
    print(f"pixels: {test_error(*(rows.rows(0, len(rows)) / np.float32(255) for rows in splits)):.2f}% error")
    for layer in range(1, len(model.layers)):
        features = (gpuboltz.transform(model, rows, layer) for rows in splits)
        print(f"layer {layer}: {test_error(*features):.2f}% error")


if __name__ == "__main__":
    main()
