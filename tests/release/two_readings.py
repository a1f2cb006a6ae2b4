"""Inputs that commit 51f920b read one way with a warning, and that now need an option.

`python -m tests.release.two_readings`, run with that commit's library, wrote what it stored.
"""

import gzip
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np

import xutils as xu
from xutils import metrics as M

FOLDER = Path(__file__).with_name("51f920b")

_WAVES = np.float32(np.sin(np.arange(1440.0) ** 2))
_LABELS = np.arange(12) % 3
_LOGITS = _WAVES[:36].reshape(12, 3)
_CHANCES = np.exp(_LOGITS) / np.exp(_LOGITS).sum(-1, keepdims=True)
_SQUARE = {"pred": _LOGITS.reshape(4, 3, 3), "target": _LABELS.reshape(4, 3)}
_GREYS = np.abs(_WAVES).reshape(2, 5, 12, 12)
_BOX = {"boxes": [[0, 0, 9, 9]], "labels": [0], "scores": [0.5], "image_id": 7}
_DISC = np.hypot(*np.ogrid[-8:8, -8:8])
_ONE_HOT = [np.stack([r <= _DISC, r > _DISC])[None] for r in (4, 6)]

# By name: a maker of the metric, and a batch.
OF_ARRAYS = {
    "square": (M.Accuracy, _SQUARE),
    "logits": (lambda: M.AUROC(3, capacity=24), {"pred": _LOGITS, "target": _LABELS}),
    "probabilities": (M.CrossEntropy, {"pred": _CHANCES, "target": _LABELS}),
    "inception": (lambda: M.InceptionScore(3), {"pred": _CHANCES}),
    "wrapped": (
        lambda: M.Grouped(M.Interval(M.Perplexity()), 2),
        {**_SQUARE, "group": np.arange(4) % 2},
    ),
    "stereo": (M.SNR, dict(zip(("pred", "target"), _WAVES[:400].reshape(2, 100, 2), strict=True))),
    "greys": (lambda: M.PSNR(data_range=1), {"pred": _GREYS[0], "target": _GREYS[1]}),
}
SUBJECTS = OF_ARRAYS | {
    "bootstrap": (lambda: M.Bootstrap(M.Accuracy(), 8), _SQUARE),
    "running": (lambda: M.Running(M.F1(3), 2), _SQUARE),
    "repeats": (lambda: M.BoxAP(1), {"pred": [_BOX, _BOX], "target": [_BOX, _BOX]}),
    "one-hot": (M.SurfaceDistance, {"pred": _ONE_HOT[0], "target": _ONE_HOT[1]}),
    "hindi": (M.ROUGE, {"pred": ["आज मौसम"], "target": ["आज मौसम"]}),
}
# The release ignored this average, so today the same metric is written without it.
BINARY = {"pred": np.abs(_WAVES[:12]), "target": _LABELS % 2}


def pure_states(backend, batches=False):
    states = {}
    for name, (make, batch) in OF_ARRAYS.items():
        states[name] = make().init(backend)
        if batches:
            states[name] = make().update(states[name], **batch)
    return states


def lightning_module():
    from tests.integrations.lightning_runs import Module

    return Module({"auroc": M.AUROC(3)})


def _write():
    from tests.integrations.lightning_runs import Resumable, loader, trainer

    stored = {}
    binary = (lambda: M.F1(average="micro", threshold=0.5), BINARY)
    for name, (make, batch) in {**SUBJECTS, "binary": binary}.items():
        evaluator = xu.Evaluator({"m": make()})
        evaluator.update(**batch)
        stored[name] = {
            "metric": make(),
            "evaluator": evaluator,
            "state": evaluator.state_dict(),
            "report": evaluator.compute(),
        }
    pickles = {name: pickle.dumps(own, protocol=4) for name, own in stored.items()}
    (FOLDER / "evaluators.pickle.gz").write_bytes(gzip.compress(pickle.dumps(pickles, 4), mtime=0))
    for backend in ("numpy", "torch", "jax"):
        parts = {"metrics": pure_states(backend, batches=True)}
        xu.serialization.Checkpointer(FOLDER / backend).save(7, parts)
        (FOLDER / backend / ".xutils-job").unlink()  # which names the machine
    run = trainer(max_steps=2)
    run.fit(lightning_module(), loader(range(22), 4, Resumable))
    run.save_checkpoint(FOLDER / "lightning.ckpt")
    shutil.copy(Path(xu.__file__).parents[1] / "tests/public_api.txt", FOLDER)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        _write()
