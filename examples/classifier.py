"""The smallest model: `Linear` and `softmax`, with every shape asserted. It needs no download."""

import argparse

import numpy as np

import arraybridge as ab


class Classifier(ab.Module):
    def __init__(self, features: int, classes: int, seed: int = 0) -> None:
        self.scores = ab.Linear(features, classes, seed)

    def __call__(self, x: ab.Array) -> ab.Array:
        batch, _ = ab.assert_shape(x, None, self.scores.in_features)
        logits = self.scores(x)
        ab.assert_shape(logits, batch, self.scores.out_features)
        probabilities = ab.softmax(logits)
        ab.assert_shape(probabilities, batch, self.scores.out_features)
        return probabilities


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="numpy", help="see: arraybridge targets")
    x = np.random.default_rng(1).standard_normal((4, 8), np.float32)
    try:
        model, x = ab.to((Classifier(features=8, classes=3), x), parser.parse_args().target)
    except ab.TargetError as error:
        parser.error(str(error))
    print(f"Probabilities on {ab.target_of(x)}:\n{ab.to(model(x), 'numpy').round(4)}")


if __name__ == "__main__":
    main()
