"""Train a small digit classifier with each installed framework, and evaluate it with xutils."""

from importlib.util import find_spec

import numpy as np
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xutils as xu
from xutils import metrics as M

STEPS, BATCH_SIZE = 100, 128
METRICS = {
    "accuracy": M.Accuracy(top_k=(1, 3)),
    "mAP": M.AveragePrecision(num_classes=10, from_logits=True),
    "F1": M.F1(num_classes=10),
}


def train_with_torch(images, labels):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(torch.tensor(images)), torch.tensor(labels)
        ).backward()
        optimizer.step()
    return model, lambda inputs: model(torch.tensor(inputs)).detach().numpy()


def train_with_flax(images, labels):
    import optax
    from flax import nnx

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(64, 32, rngs=rngs), nnx.relu, nnx.Linear(32, 10, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(
            model, nnx.grad(lambda m: M.cross_entropy(m(images), labels).mean())(model)
        )

    for _ in range(STEPS):
        step(model, optimizer)
    return model, lambda inputs: np.asarray(model(inputs))


def scikit_learn_report(scores, labels):
    return {
        "accuracy/top1": sk.accuracy_score(labels, scores.argmax(axis=1)),
        "accuracy/top3": sk.top_k_accuracy_score(labels, scores, k=3),
        "mAP": sk.average_precision_score(np.eye(10)[labels], softmax(np.float64(scores), axis=1)),
        "F1": sk.f1_score(labels, scores.argmax(axis=1), average="macro"),
    }


def main():
    trainers = {"flax": train_with_flax, "torch": train_with_torch}
    installed = [name for name in trainers if find_spec(name)]
    if not installed:
        raise SystemExit(
            'Install a framework first: pip install ".[jax]" or pip install ".[torch]"'
        )

    images, labels = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(
        np.float32(images / 16), labels, random_state=0
    )
    starts = range(0, len(x_test), BATCH_SIZE)
    batches = [(x_test[i : i + BATCH_SIZE], y_test[i : i + BATCH_SIZE]) for i in starts]

    for name in installed:
        model, predict = trainers[name](x_train, y_train)
        report = xu.evaluate(model, batches, METRICS, jit=True)

        print(f"\n{name:<15}{'xutils':>10}{'scikit-learn':>14}")
        for key, expected in scikit_learn_report(predict(x_test), y_test).items():
            print(f"{key:<15}{report[key]:>10.6f}{expected:>14.6f}")


if __name__ == "__main__":
    main()
