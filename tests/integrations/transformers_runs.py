"""Models for Hugging Face's Trainer, and a quiet Trainer."""

import torch
import transformers

from tests.integrations.samples import LABELS, LOGITS, METRICS
from xutils.integrations import TransformersMetrics

END = 1  # the token that ends a text
MODES = {
    "streaming": {},
    "at once": {"batch_eval_metrics": False},
    "listed": {"batch_eval_metrics": False, "eval_do_concat_batches": False},
}


class Lookup(torch.nn.Module):
    """Its inputs are indices of known logits."""

    main_input_name = "index"
    fails_at, has_two_outputs = None, False

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, index, labels):
        if self.fails_at in index.tolist():
            raise OSError("interrupted")
        outputs = {"loss": self.weight.square(), "logits": torch.tensor(LOGITS)[index]}
        return outputs | {"hidden": index} if self.has_two_outputs else outputs


def dataset(indices):
    return [{"index": index, "labels": int(LABELS[index])} for index in indices]


def language_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=1.0)
    return transformers.GPT2LMHeadModel(config).double().eval()


def texts():
    random = torch.Generator().manual_seed(0)
    return [torch.randint(11, (n,), generator=random) for n in (3, 9, 4, 2, 12, 7, 5, 3, 6, 8, 4)]


def padded(texts):
    labels = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


def trainer(folder, model=None, kind="Trainer", collator=None, eval_dataset=None, **arguments):
    usual = {"per_device_eval_batch_size": 4, "batch_eval_metrics": True}
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    name = kind.replace("Trainer", "TrainingArguments")
    args = getattr(transformers, name)(str(folder), **usual | quiet | arguments)
    options = {"data_collator": collator, "eval_dataset": eval_dataset}
    return getattr(transformers, kind)(model or Lookup(), args, **options)


def evaluated(trainer, dataset, metrics=METRICS, **options):
    """The `Report` of one evaluation."""
    trainer.compute_metrics = TransformersMetrics(trainer, metrics, **options)
    trainer.evaluate(dataset)
    return trainer.compute_metrics.report


def next_token_scores():
    """scikit-learn's, from each text by itself."""
    from sklearn.metrics import accuracy_score, log_loss

    model = language_model().requires_grad_(False)
    scores = torch.cat([model(text[None]).logits[0, :-1].softmax(-1) for text in texts()])
    tokens = torch.cat([text[1:] for text in texts()])
    perplexity = torch.e ** log_loss(tokens, scores.numpy(), labels=range(11))
    return {"acc": accuracy_score(tokens, scores.argmax(1)), "perplexity": perplexity}


class Copying(transformers.T5ForConditionalGeneration):
    """Generates the start token, 0, and then its input."""

    def __init__(self, pad):
        sizes = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1}
        tokens = {"pad_token_id": pad, "eos_token_id": END, "decoder_start_token_id": 0}
        super().__init__(transformers.T5Config(vocab_size=9, **sizes, **tokens))
        self.generation_config.max_length = 12

    def generate(self, input_ids, **_):
        return torch.nn.functional.pad(input_ids, (1, 0))


def pairs(pad):
    """A collator for samples of (source, labels)."""

    def collate(samples):
        sources, labels = (
            padded(list(map(torch.tensor, x)))["labels"] for x in zip(*samples, strict=True)
        )
        return {"input_ids": sources.where(sources >= 0, pad), "labels": labels}

    return collate
