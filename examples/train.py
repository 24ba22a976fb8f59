"""Train one classifier, defined once, under torch and under JAX, to the same loss curve.

arraybridge has no autograd and no optimizer: each library brings its own.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

import arraybridge as ab

CLASSES = 3


class Classifier(ab.Module):
    def __init__(self, features: int, width: int = 32, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.hidden = ab.Linear(features, width, rng)
        self.norm = ab.LayerNorm(width)
        self.scores = ab.Linear(width, CLASSES, rng)

    def __call__(self, x: Any) -> Any:
        return self.scores(ab.gelu(self.norm(self.hidden(x))))


def loss(model: Classifier, x: Any, one_hot: Any) -> Any:
    """The mean cross-entropy."""
    return -ab.namespace(x).sum(one_hot * ab.log_softmax(model(x))) / x.shape[0]


def spirals(points: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Points on one noisy spiral arm for each class, and their one-hot labels."""
    rng = np.random.default_rng(1)
    labels, radius = np.arange(points) % CLASSES, rng.uniform(0.2, 2, points)
    angle = 2 * np.pi * labels / CLASSES + 1.5 * radius + rng.normal(0, 0.15, points)
    x = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    return x.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[labels]


def with_torch(model: Classifier, data: Any, steps: int, rate: float) -> Iterator[float]:
    import torch

    model, data = ab.to((model, data), "torch:cpu")
    optimizer = torch.optim.SGD([p.requires_grad_() for p in model.parameters().values()], rate)
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss(model, *data)
        value.backward()
        optimizer.step()
        yield value.item()


def with_jax(model: Classifier, data: Any, steps: int, rate: float) -> Iterator[float]:
    import jax

    @jax.jit
    def step(model: Classifier, data: Any) -> tuple[Any, Classifier]:
        value, gradients = jax.value_and_grad(loss)(model, *data)
        return value, jax.tree.map(lambda p, g: p - rate * g, model, gradients)

    model, data = ab.to((model, data), "jax:cpu")
    for _ in range(steps):
        value, model = step(model, data)
        yield value.item()


def curves(steps: int = 200, rate: float = 0.2) -> np.ndarray:
    """The loss ``(steps, 2)`` under torch and under JAX, from the same start."""
    start = Classifier(features=2), spirals(), steps, rate
    return np.array([list(with_torch(*start)), list(with_jax(*start))]).T


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    losses = curves()
    print(f"{'step':>4} {'torch':>9} {'JAX':>9}")
    for step in [*range(0, len(losses), 25), len(losses) - 1]:
        print(f"{step:4} {losses[step, 0]:9.6f} {losses[step, 1]:9.6f}")
    print(f"The curves differ by at most {np.ptp(losses, axis=1).max():.1e}.")


if __name__ == "__main__":
    main()
