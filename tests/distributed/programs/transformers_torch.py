"""Hugging Face's Trainer on several processes."""

import functools
import itertools

import torch

from tests.distributed.jobs import attempt
from tests.integrations import transformers_runs as runs
from tests.integrations.samples import Stream
from tests.integrations.transformers_runs import dataset, evaluated
from xutils import metrics as M

MODES = list(runs.MODES.values())


def trainer(process, *parts, **options):
    run = runs.trainer(process.folder, *parts, ddp_backend="gloo", **options)
    assert run.accelerator.num_processes == process.size
    return run


def counting(process):
    """The number of samples and their confusion matrix."""

    def step(logits, labels, inputs):
        assert torch.equal(logits, torch.tensor(runs.LOGITS)[inputs])
        return {"pred": logits, "target": labels}

    found = []
    for kind, mode, split in itertools.product(["Trainer", "Seq2SeqTrainer"], MODES, [False, True]):
        options = {
            "include_for_metrics": ["inputs"],
            "accelerator_config": {"split_batches": split},
        }
        run = trainer(process, kind=kind, **mode, **options)
        for count, container in itertools.product([2, 3, 16, 19, 21], [list, Stream]):
            report = evaluated(run, container(dataset(range(count))), step=step)
            found.append((count, report["confusion"].tolist()))
    return found


def predicting_tokens(process):
    metrics = {"acc": M.Accuracy(), "perplexity": M.Perplexity()}
    new = functools.partial(trainer, process, runs.language_model(), collator=runs.padded)
    return [dict(evaluated(new(**mode), runs.texts(), metrics, shift=True)) for mode in MODES]


def refusing(process):
    samples, flattening = dataset(range(19)), trainer(process)
    flattening.preprocess_logits_for_metrics = lambda logits, _: logits.flatten()
    undispatched = trainer(process, accelerator_config={"dispatch_batches": False})
    partial = trainer(process)
    part = torch.utils.data.DataLoader(samples, 4, sampler=range(13))
    partial.get_eval_dataloader = lambda _: partial.accelerator.prepare(part)
    return {
        "a sampler of the whole dataset": attempt(evaluated, partial, samples),
        "dispatch_batches=True": attempt(evaluated, undispatched, Stream(samples)),
        "turn it off": attempt(evaluated, trainer(process, eval_use_gather_object=True), samples),
        "flatten them in step=": attempt(evaluated, flattening, samples),
    }


PROGRAMS = [counting, predicting_tokens, refusing]
