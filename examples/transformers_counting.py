"""A tiny GPT-2 learns to count under Hugging Face's Trainer, which keeps none of its logits."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from xutils import metrics as M
from xutils.integrations import TransformersMetrics

VOCABULARY = 20


def sequences(count):
    starts, lengths = torch.randint(VOCABULARY, (count,)), torch.randint(4, 16, (count,))
    return [
        (start + torch.arange(n)) % VOCABULARY for start, n in zip(starts, lengths, strict=True)
    ]


def collate(sequences):
    labels = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="runs/transformers")
    folder = parser.parse_args().folder

    set_seed(0)
    sizes = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    args = TrainingArguments(
        folder,
        learning_rate=0.01,
        num_train_epochs=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        batch_eval_metrics=True,
        metric_for_best_model="perplexity",
        greater_is_better=False,
        dataloader_pin_memory=torch.cuda.is_available(),
    )
    trainer = Trainer(
        model, args, collate, train_dataset=sequences(200), eval_dataset=sequences(51)
    )
    metrics = {"acc": M.Accuracy(), "perplexity": M.Perplexity()}
    trainer.compute_metrics = TransformersMetrics(trainer, metrics, shift=True)
    trainer.train()
    if trainer.is_world_process_zero():
        print(trainer.compute_metrics.report)


if __name__ == "__main__":
    main()
