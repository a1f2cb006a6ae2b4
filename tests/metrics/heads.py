"""The last layers of models, which give about the values that a test asks for.

A compiler may change a model's own arithmetic. Here the weights are a permutation, so each product
is exact, and only the last operation rounds: the one that a compiler fuses with a metric.
"""

import importlib

import ml_dtypes
import numpy as np

DTYPES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16, "float32": np.float32}
_WIDEST = 32


def dense(hidden, weights, bias):
    return (hidden @ weights).reshape(bias.shape) + bias


def tied_embedding(hidden, table, bias):
    """With a scale for the logits, as in T5."""
    return (hidden @ table.T).reshape(bias.shape) * 0.9


def softmax(hidden, weights, bias):
    logits = dense(hidden, weights, bias)
    if hasattr(logits, "softmax"):
        return logits.softmax(-1)
    return importlib.import_module("jax.nn").softmax(logits)


def argmax(hidden, weights, bias):
    return dense(hidden, weights, bias).argmax(-1)


def head_for(wanted, linear_head):
    """The head that can give such values: labels, distributions, or any others."""
    if wanted.dtype.kind != "f":
        return argmax
    is_distribution = wanted.ndim > 1 and wanted.min() >= 0 and np.allclose(wanted.sum(-1), 1)
    return softmax if is_distribution else linear_head


def arguments_for(head, wanted, dtype):
    """Those for which `head` gives about `wanted`, or flat labels. [0, 1] stays within that."""
    rng = np.random.default_rng(0)
    if head is argmax:
        outputs = np.eye(wanted.max() + 1)[wanted.ravel()]
    elif head is softmax:
        outputs = np.log(wanted + 0.01)
    else:
        width = max(n for n in range(1, _WIDEST + 1) if wanted.size % n == 0)
        outputs = wanted.reshape(-1, width) * (0.9 if head is dense else 1)
    permutation = rng.permutation(np.eye(outputs.shape[-1]))
    weights = permutation.T if head is tied_embedding else permutation
    # The bias gives the shape: a reshape after the last operation would make XLA round there.
    shape = outputs.shape if head is argmax else wanted.shape
    bias = np.broadcast_to(rng.uniform(0.01, 0.05, shape[-1]), shape)
    return [array.astype(DTYPES[dtype]) for array in (outputs @ permutation.T, weights, bias)]
