"""Is one digit classifier better than another? Two of scikit-learn's, on the same test images."""

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import xutils as xu
from xutils import metrics as M

BATCH_SIZE = 128
METRICS = {
    "accuracy": M.Bootstrap(M.Accuracy()),
    "F1": M.Bootstrap(M.F1(num_classes=10)),
    "mAP": M.Bootstrap(M.AveragePrecision(num_classes=10, from_logits=False)),
}


def evaluated(classifier, images, labels):
    evaluator = xu.Evaluator(METRICS)
    for start in range(0, len(images), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        evaluator.update(classifier.predict_proba(images[batch]), labels[batch])
    return evaluator.compute()


def main():
    images, labels = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(
        images / 16, labels, test_size=0.5, random_state=0
    )
    classifiers = {
        "linear": LogisticRegression(solver="newton-cg"),
        "MLP": MLPClassifier(learning_rate_init=0.01, random_state=0),
    }
    reports = {
        name: evaluated(classifier.fit(x_train, y_train), x_test, y_test)
        for name, classifier in classifiers.items()
    }

    print(xu.table(reports))
    print("\na is linear, and b the MLP:")
    print(xu.compare(*reports.values()))


if __name__ == "__main__":
    main()
