"""Text files score as in the standard tools, whichever editor saved them."""

import json
import os
from pathlib import Path

import jiwer
import pytest
import sacrebleu
from seqeval.metrics import f1_score

from tests.cli.command import printed, refusal, rows_of, scores
from tests.data.saved_forms import FORMS

# Only a line feed or a carriage return ends a line.
PRED = ["", "the cat\u2028sat on a mat", "", "", "caf\xe9 au\x0clait \u4e2d\x85x", "a b c d e"]
TARGET = ["hello", "the cat sat on the mat", "", "a b", "caf\xe9 au lait \u4e2d", "a b c d f"]
SPACED = [" ".join(line.split()) for line in PRED]
SAVED = {name: saved for name, saved in FORMS.items() if name not in ("blank-lines", "spaces")}
SAVED["doubled-cr"] = lambda text: text.replace("\n", "\r\r\n").encode()


def write(path, lines, saved=str.encode):
    Path(path).write_bytes(saved("".join(f"{line}\n" for line in lines)))


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_each_line_is_a_segment_however_it_was_saved(saved):
    write("pred", PRED, saved)
    write("target", TARGET)
    expected = {
        "cer": jiwer.cer(TARGET, SPACED),
        "bleu": sacrebleu.corpus_bleu(PRED, [TARGET]).score,
    }
    assert scores("pred", "target", "-m", "cer", "-m", "bleu") == pytest.approx(expected)


def test_several_references_and_each_lines_score():
    pred, references = PRED * 200, [TARGET * 200, TARGET[::-1] * 200]
    for name, lines in zip(("pred", "a", "b"), (pred, *references), strict=True):
        write(name, lines)
    tool = sacrebleu.CHRF(word_order=2)
    table = printed("score", "pred", "a", "b", "-m", "chrf(2)", "--csv", "each.csv")
    expected = f"{tool.corpus_score(pred, references).score:.6g}"
    assert table == f"chrf  {expected}\n\n1200 lines\nchrf: {tool.get_signature()}\n"
    rows = rows_of("each.csv")
    assert [row["line"] for row in rows] == [str(number) for number in range(1, 1201)]
    each = [tool.sentence_score(p, own).score for p, *own in zip(pred, *references, strict=True)]
    assert [float(row["chrf"]) for row in rows] == pytest.approx(each)


def test_tags_are_split_at_spaces():
    pred, target = ["B-PER I-PER O", "", "B-LOC O"], ["B-PER I-PER B-LOC", "", "B-LOC\tO"]
    write("pred", pred)
    write("target", target)
    expected = f1_score(*[[line.split() for line in lines] for lines in (target, pred)])
    assert scores("pred", "target", "-m", "entity_f1")["entity_f1/f1"] == pytest.approx(expected)
    write("pred", [*pred[:2], "B-LOC"])
    line = refusal("score", "pred", "target", "-m", "entity_f1")
    assert (
        "pred, line 3 against target, line 3" in line and "1 tags in pred and 2 in target" in line
    )


def test_a_pipe_is_read():
    write("target", TARGET)
    reading, writing = os.pipe()
    with os.fdopen(reading) as _:
        with os.fdopen(writing, "w", encoding="utf-8") as pipe:
            pipe.write("\n".join(PRED))
        found = scores(f"/dev/fd/{reading}", "target", "-m", "cer")
    assert found["cer"] == pytest.approx(jiwer.cer(TARGET, SPACED))


@pytest.mark.parametrize(
    "content,cause",
    [
        (b"a\n" * 999, "pred has 999 lines, but target has 1000"),
        (b"a\n" * 1000 + b"\n", "pred has 1001 lines, but target has 1000"),
        (b"a\n" * 3000, "pred has 3000 lines, but target has 1000"),
        (b"", "pred is empty"),
        ("a\ncaf\xe9\n".encode("cp1252"), "pred, line 2: this is not UTF-8 text"),
        (b"one\n" + "two\n".encode("utf-16"), "pred, line 2: this is not UTF-8 text"),
        ("a\n".encode("utf-16")[:-1], "pred: this is not UTF-16 text"),
    ],
    ids=["fewer", "blank end", "more", "empty", "cp1252", "mixed", "cut"],
)
def test_a_bad_file_is_named(content, cause):
    Path("pred").write_bytes(content)
    write("target", ["a"] * 1000)
    assert cause in refusal("score", "pred", "target", "-m", "wer")


@pytest.mark.parametrize("line", ["cafe\u0301 au lait", "caf\xe9\xa0au\tlait"])
def test_text_that_looks_equal_has_no_errors(line):
    write("pred", [line])
    write("target", ["caf\xe9 au lait"])
    assert scores("pred", "target", "-m", "wer", "-m", "cer") == {"wer": 0, "cer": 0}


@pytest.mark.parametrize(
    ("name", "tokenizer", "key", "expected"),
    [
        ("bleu", "zh", "bleu", pytest.approx(52.5, abs=0.05)),
        ("bleu", "13a", "bleu", 0),
        ("rouge", "unicode", "rouge/rouge1", 0.8),
        ("squad", "unicode", "squad/f1", 80),
        ("ter", "tercom", "ter", 100),
        ("wer", "whitespace", "wer", 1),
    ],
)
def test_a_tokenizer_is_stated_as_the_refusal_spells_it(name, tokenizer, key, expected):
    write("pred", ["我今天想去北京看朋友"])
    write("target", ["我今天想去上海看朋友"])
    assert f'"{tokenizer}"' in refusal("score", "pred", "target", "-m", name, "--csv", "each.csv")
    assert not Path("each.csv").exists()
    assert scores("pred", "target", "-m", f'{name}(tokenize="{tokenizer}")')[key] == expected


def test_a_last_block_of_foreign_lines_does_not_stop_the_csv():
    write("text", ["the cat sat down"] * 500 + ["我今天想去北京看朋友"])
    found = scores("text", "text", "-m", "rouge", "-m", "wer", "--csv", "each.csv")
    assert found["rouge/rouge1"] == pytest.approx(500 / 501)
    assert len(rows_of("each.csv")) == 501


def test_the_bare_word_none_is_not_taken_for_the_default_tokenizer():
    write("text", ["a b c d."])
    assert 'tokenize="none"' in refusal("score", "text", "text", "-m", "bleu(tokenize=none)")
    assert "tok:none" in printed("score", "text", "text", "-m", 'bleu(tokenize="none")')


def test_the_csv_replaces_no_input():
    write("pred", PRED)
    assert "replace an input" in refusal("score", "pred", "pred", "-m", "wer", "--csv", "./pred")
    os.mkfifo("pipe")
    assert "or a device" in refusal("score", "pred", "pred", "-m", "wer", "--csv", "pipe")


def test_two_real_systems(data):
    answers = json.loads((data / "asr/answers.json").read_text())
    old, new, truth = (data / "asr" / name for name in ("rnnt.txt", "rnnt_lm.txt", "ref.txt"))
    found = scores(old, truth, "-m", "wer", "--compare", new)
    assert [found["wer/a"], found["wer/b"]] == pytest.approx(
        [answers[path.name]["wer"] for path in (old, new)]
    )
    assert found["wer/high"] < 0 and found["wer/p_value"] < 0.01
