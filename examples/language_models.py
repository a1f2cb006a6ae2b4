"""distilgpt2 against its bfloat16 copy and gpt2, on made-up sentences that are model-labelled.

pip install ".[torch]" transformers && python examples/language_models.py  # downloads 900 MB
"""

import json
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

import xutils as xu
from xutils import metrics as M

questions = [*map(json.loads, Path(__file__).with_suffix(".jsonl").read_bytes().splitlines())]
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
metrics = {"perplexity": M.Perplexity(shift=True), "bits per byte": M.BitsPerByte(shift=True)}
metrics["ending"] = M.MultipleChoice().on(pred="likelihoods", target="answer")
metrics = {name: M.Bootstrap(metric) for name, metric in metrics.items()}


def step(model: AutoModelForCausalLM, question: dict) -> dict:
    """Find the likelihood of each ending. Perplexity and bits are those of the true sentence."""
    texts, true = [f"{question['start']} {x}." for x in question["endings"]], question["answer"]
    ids = [tokenizer.encode(tokenizer.bos_token + text, return_tensors="pt") for text in texts]
    logits = [model(own).logits for own in ids]
    sums = [-M.cross_entropy(x[0, :-1], y[0, 1:]).sum() for x, y in zip(logits, ids, strict=True)]
    sentence = {"pred": logits[true], "target": ids[true], "num_bytes": [len(texts[true].encode())]}
    return {**sentence, "likelihoods": [sums], "answer": [true]}


reports = {}
for name, source, dtype in [
    ("distilgpt2", "distilbert/distilgpt2", "float32"),
    ("distilgpt2, bfloat16", "distilbert/distilgpt2", "bfloat16"),
    ("gpt2", "openai-community/gpt2", "float32"),
]:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    reports[name] = xu.evaluate(model, questions, metrics, step=step)
print(xu.table(reports, baseline="distilgpt2"))
