"""A BERT tagger's entity F1, overall and by type. It downloads 430 MB.

The sentences are made up, and model-labelled. Put your own in `sentences`.

pip install ".[torch]" transformers && python examples/tag_entities.py
"""

from collections.abc import Iterator
from typing import Any

from transformers import AutoModelForTokenClassification, AutoTokenizer

import xutils as xu
from xutils import metrics as M

MODEL, TYPES = "dslim/bert-base-NER", ("PER", "LOC", "ORG", "MISC")
TEXT = """\
Marie|B-PER Curie|I-PER moved from Warsaw|B-LOC to Paris|B-LOC .
The United|B-ORG Nations|I-ORG has offices in Geneva|B-LOC and Nairobi|B-LOC .
Many Portuguese|B-MISC sailors followed Vasco|B-PER da|I-PER Gama|I-PER to India|B-LOC .
Siemens|B-ORG and Toyota|B-ORG both build engines .
Liverpool|B-ORG won the match in Istanbul|B-LOC .
It rained all afternoon .
Ada|B-PER Lovelace|I-PER translated an Italian|B-MISC engineer 's paper .
We crossed Lake|B-LOC Titicaca|I-LOC during the World|B-MISC Cup|I-MISC .
Darwin|B-PER left Plymouth|B-LOC aboard the Beagle|B-MISC ."""


def sentences() -> Iterator[tuple[list[str], list[str]]]:
    """Each one's words and their tags."""
    for line in TEXT.splitlines():
        parts = [word.partition("|") for word in line.split()]
        yield [word for word, _, _ in parts], [tag or "O" for _, _, tag in parts]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForTokenClassification.from_pretrained(MODEL)
    words, tags = map(list, zip(*sentences(), strict=True))

    def batches(size: int = 4) -> Iterator[dict[str, Any]]:
        for start in range(0, len(words), size):
            own = words[start:][:size]
            tokens = tokenizer(own, is_split_into_words=True, padding=True, return_tensors="pt")
            firsts = [
                [tokens.word_to_tokens(row, word).start for word in range(len(sentence))]
                for row, sentence in enumerate(own)
            ]
            yield {"tokens": dict(tokens), "firsts": firsts, "tags": tags[start:][:size]}

    def step(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
        ids, names = model(**batch["tokens"]).logits.argmax(-1).tolist(), model.config.id2label
        # A word has the tag of its first token.
        pred = [[names[row[i]] for i in own] for row, own in zip(ids, batch["firsts"], strict=True)]
        return {"pred": pred, "target": batch["tags"]}

    print(xu.evaluate(model, batches(), {"ner": M.EntityF1(types=TYPES)}, step=step))


if __name__ == "__main__":
    main()
