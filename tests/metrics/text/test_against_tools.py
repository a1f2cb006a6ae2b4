"""Odd texts and every option, against each field's tool."""

import re
import unicodedata

import jiwer
import numpy as np
import pandas as pd
import pytest
import sacrebleu
import seqeval.scheme
from hypothesis import example, given, settings
from hypothesis import strategies as st

import xutils as xu
from tests.metrics.helpers import assert_same
from tests.metrics.text import tools
from xutils import metrics as M

PIECES = [
    *["the", "The", "a", "cat", "cats", "running", "İ", "é", "e\u0301", "猫", "が", "слово", "😀"],
    *[" ", " ", " ", " ", "  ", "\t", "\n", "\r\n", "\u00a0", "\u3000", "\u200b", "\x1f"],
    *[".", ",", "-", "'s", "(", "。", "3", "&amp;", "&amp;lt;", "<skipped>"],
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
REFERENCES = st.lists(TEXTS, min_size=1, max_size=3)
many = settings(max_examples=150)


def corpora(targets):
    return st.lists(st.tuples(TEXTS, targets), min_size=1, max_size=3)


def assert_gives(metric, pred, target, expected):
    assert_same(metric.compute(metric.update(metric.init(), pred, target)), expected, rtol=1e-12)


@pytest.mark.parametrize("unit", ["wer", "cer"])
@many
@given(corpora(TEXTS))
@example([("", "")])
@example([("a b", "")])
@example([("", "a b"), ("a\tb", "a b")])
def test_error_rates(unit, pairs):
    pred, target = zip(*pairs, strict=True)
    plain = [
        [re.sub(r"\s", " ", unicodedata.normalize("NFC", x)) for x in own] for own in (pred, target)
    ]
    metric = M.WER(details=True, tokenize="whitespace") if unit == "wer" else M.CER(details=True)
    assert_gives(metric, pred, target, tools.transcripts(*plain, unit))


@pytest.mark.parametrize("unit", ["wer", "cer"])
@pytest.mark.parametrize(("lowercase", "no_punct"), [(True, False), (False, True), (True, True)])
@settings(max_examples=40)
@given(corpora(TEXTS))
@example([("Well - it's «$5», a_b!", "well its $5  ab"), ("...", "¿Qué? —")])
def test_error_rates_without_case_or_punctuation(unit, lowercase, no_punct, pairs):
    steps = [jiwer.SubstituteRegexes({r"\s": " "}), *[jiwer.ToLowerCase()] * lowercase]
    steps += [jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces()] * no_punct
    pred, target = zip(*pairs, strict=True)
    plain = [
        jiwer.Compose(steps)([unicodedata.normalize("NFC", x) for x in own])
        for own in (pred, target)
    ]
    stated = ", tokenize=whitespace" if unit == "wer" else ""
    metric = M.create(f"{unit}(lowercase={lowercase}, no_punct={no_punct}, details=true{stated})")
    assert_gives(metric, pred, target, tools.transcripts(*plain, unit))


def test_no_punct_drops_the_characters_that_jiwer_drops():
    punctuation = set(jiwer.RemovePunctuation().tokens_to_remove)
    text = unicodedata.normalize("NFC", "x".join(map(chr, range(0x21, 0x1F000))))
    text = "".join(text.split())
    metric = M.CER(no_punct=True, details=True)
    kept = sum(character not in punctuation for character in text)
    assert metric.compute(metric.update(metric.init(), [text], [text]))["hits"] == kept


def test_normalize_sees_the_text_with_its_case_and_punctuation():
    metric = M.WER(normalize=lambda x: x.replace("[NOISE]", ""), lowercase=True, no_punct=True)
    assert_gives(metric, ["Hello, [NOISE] world"], ["[NOISE] hello big world!"], 1 / 3)


def test_normalize_takes_both_sides_and_must_give_a_string():
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    assert_gives(M.WER(normalize=plain), ["Hello, world"], ["hello big world!"], 1 / 3)
    with pytest.raises(ValueError, match="normalize must give a string"):
        assert_gives(M.WER(normalize=str.split), ["a"], ["a"], 0)
    with pytest.raises(ValueError, match="normalize must be a function"):
        M.WER(normalize=True)


TRANSLATION_OPTIONS = [
    *[(M.BLEU, {"tokenize": name}) for name in ("13a", "intl", "zh", "char", "none")],
    (M.BLEU, {"lowercase": True}),
    (M.ChrF, {}),
    (M.ChrF, {"word_order": 2, "lowercase": True}),
    (M.TER, {}),
    (M.TER, {"normalized": True, "asian_support": True}),
    (M.TER, {"no_punct": True, "case_sensitive": True}),
]


@pytest.mark.parametrize(("cls", "options"), TRANSLATION_OPTIONS, ids=str)
@settings(max_examples=60)
@given(corpora(REFERENCES))
@example([("", [""])])
@example([("a", [""])])
@example([("", ["a"]), ("The cat's a cat (猫が) .", ["the cat's a cat", "The cat 's (猫) ."])])
def test_translations(cls, options, pairs):
    pred, target = zip(*pairs, strict=True)
    expected = tools.translations(cls.__name__.upper(), pred, target, **options)
    stated = {"tokenize": {M.BLEU: "13a", M.ChrF: "whitespace", M.TER: "tercom"}[cls]}
    assert_gives(cls(**stated | options), pred, target, expected)


@pytest.mark.parametrize(("cls", "options"), TRANSLATION_OPTIONS, ids=str)
def test_the_signature_is_sacrebleus(cls, options):
    tool = getattr(sacrebleu, cls.__name__.upper())(**options)
    tool.corpus_score(["a"], [["a"], ["b"]])
    assert cls(**options, num_references=2).signature == str(tool.get_signature())
    assert f"nrefs:2|{cls(**options).signature}" == str(tool.get_signature())


@pytest.mark.parametrize(
    ("words", "heard", "vocabulary"),
    [
        (12, 12, 3),
        (25, 20, 6),
        (70, 70, 70),
        (110, 45, 60),
        (45, 110, 60),
        (130, 2, 9),
        (40, 40, 2),
    ],
)
def test_ter_follows_the_band_and_the_limits_of_the_search(words, heard, vocabulary):
    rng = np.random.default_rng(words)
    for _ in range(3):
        said = rng.integers(vocabulary, size=words)
        moved = np.resize(np.roll(said, rng.integers(words)), heard)
        noisy = np.where(rng.random(heard) < 0.1, -1, moved)
        pred, target = ([" ".join(map(str, own))] for own in (noisy, said))
        assert_gives(M.TER(), pred, target, tools.translations("TER", pred, target))


def test_references_may_be_a_table_with_gaps():
    pred = ["a b c d e", "f g h i j"]
    references = [["a b c d", "b c d e"], ["f g h i j k", None]]
    expected, metric = tools.translations("BLEU", pred, references), M.Bootstrap(M.BLEU(), 10)
    a, b = xu.Evaluator({"": metric}), xu.Evaluator({"": metric})
    a.update(pred, pd.DataFrame(references, dtype=object))
    b.update(pred, references)
    assert xu.compare(a, b)["/a"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "pred", "target", "message"),
    [
        (M.BLEU(), ["a", "b"], [["a", "b"]], r"list\(zip\(refs_a, refs_b\)\)"),
        (M.BLEU(num_references=2), ["a"], ["a"], "num_references=2, but a sample has 1"),
        (M.BLEU(), [["a", "b"]], [["a", "b"]], "join the words"),
        (M.BLEU(), ["a"], [[]], "a string or a list of strings"),
        (M.WER(), ["a b"], [["a", "b"]], "join the words"),
        (M.WER(), np.zeros((1, 3, 5)), ["a"], "decode them"),
        (M.SQuAD(), ["a"], [{"text": ["a"]}], "only its text"),
        (M.SQuAD(), [""], [[]], "unanswerable=True"),
        (M.EntityF1(), ["O", "B-PER"], ["O", "B-PER"], "put that sentence in a list"),
        (M.EntityF1(), [["O"]], [["O", "O"]], "1 tags in pred and 2 in target"),
        (M.EntityF1(), [["PER"]], [["O"]], "got the tag 'PER'.*scheme="),
        (M.EntityF1(), [["O"]], [["PER-B"]], "got the tag 'PER-B'"),
        (M.EntityF1(), [["B-PER"]], [["B-PER\r"]], r"got the tag 'B-PER\\r'"),
        (M.EntityF1(), [["U-PER"]], [["O"]], "BILOU"),
        (M.EntityF1(strict=True), [["S-PER"]], [["O"]], "IOB2 tags are.*scheme="),
    ],
)
def test_bad_samples(metric, pred, target, message):
    with pytest.raises(ValueError, match=message):
        metric.update(metric.init(), pred, target)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bleu(flores200)", "would download"),
        ("bleu(moses)", "must be one of '13a'"),
        ("rouge(rouge1)", "stem must be True or False"),
        ("entity_f1(IOB2)", "strict must be True or False"),
        ("chrf(-1)", "word_order"),
        ("rouge(tokenize=zh)", '"unicode" or a function'),
        *[(f"{name}(tokenize=zh)", "tokenize must be") for name in ("wer", "chrf", "ter", "squad")],
        ("entity_f1(scheme=BIO)", "must be one of None, 'IOB1'"),
        ("entity_f1(types=PER)", "distinct names"),
        ("entity_f1(types=['B-PER'])", "leave out"),
    ],
)
def test_bad_options(text, message):
    with pytest.raises(ValueError, match=message):
        M.create(text)


@pytest.mark.parametrize("stem", [False, True])
@many
@given(corpora(REFERENCES))
def test_rouge(stem, pairs):
    pred, target = zip(*pairs, strict=True)
    assert_gives(M.ROUGE(stem, tokenize="ascii"), pred, target, tools.summaries(pred, target, stem))


@pytest.mark.parametrize(("size", "vocabulary", "texts"), [(8, 4, 200), (1100, 40, 1)])
def test_rouge_lsum_takes_the_same_of_several_subsequences(size, vocabulary, texts):
    rng = np.random.default_rng(0)

    def text(*sizes):
        return "\n".join(" ".join(map(str, rng.integers(vocabulary, size=n))) for n in sizes)

    pred, target = [text(size, 5) for _ in range(texts)], [text(6, size // 2) for _ in range(texts)]
    assert_gives(M.ROUGE(), pred, target, tools.summaries(pred, target))


@many
@given(TEXTS, st.lists(TEXTS, max_size=3))
@pytest.mark.torch
def test_squad_2_against_its_script_in_transformers(pred, answers):
    script = pytest.importorskip("transformers.data.metrics.squad_metrics")
    question = type("Question", (), {"qas_id": 0, "answers": [{"text": own} for own in answers]})
    exact, f1 = script.get_raw_scores([question], {0: pred})
    expected = {"exact_match": 100 * exact[0], "f1": 100 * f1[0]}
    assert_gives(M.SQuAD(unanswerable=True, tokenize="ascii"), [pred], [answers], expected)


def test_squad_1_gives_two_empty_answers_no_f1():
    assert_gives(M.SQuAD(), ["The."], ["a"], {"exact_match": 100, "f1": 0})


SCORES = ("precision", "recall", "f1")
PREFIXES = {
    "IOB1": "BI",
    "IOB2": "BI",
    "IOE1": "IE",
    "IOE2": "IE",
    "IOBES": "BIES",
    "BILOU": "BILU",
}


def is_well_formed(tags, scheme):
    (found,) = seqeval.scheme.Entities([tags], getattr(seqeval.scheme, scheme)).entities
    return sum(entity.end - entity.start for entity in found) == len(tags) - tags.count("O")


@pytest.mark.parametrize("scheme", PREFIXES)
def test_strict_refuses_just_the_true_tags_that_seqeval_would_drop(scheme):
    rng, metric = np.random.default_rng(0), M.EntityF1(strict=True, scheme=scheme)
    tags = ["O", *[prefix + own for prefix in PREFIXES[scheme] for own in ("-PER", "-LOC")]]
    for _ in range(200):
        target = [["O"], rng.choice(tags, rng.integers(1, 6)).tolist()]
        if is_well_formed(target[1], scheme):
            score = float(set(target[1]) != {"O"})
            assert_gives(metric, target, target, dict.fromkeys(SCORES, score))
        else:
            with pytest.raises(ValueError, match=f"true tags .* no well-formed {scheme} entity"):
                metric.update(metric.init(), target, target)


def test_an_unfinished_true_entity_is_not_forgiven():
    pred, target = [["B-PER", "L-PER", "O", "B-ORG"]], [["B-PER", "L-PER", "O", "B-LOC"]]
    strict = M.EntityF1(scheme="BILOU", strict=True)
    with pytest.raises(ValueError, match=r"true tags 'L-PER O B-LOC' have a 'B-LOC'.*strict=False"):
        strict.update(strict.init(), pred, target)
    halves = dict.fromkeys(SCORES, 0.5)
    assert_gives(M.EntityF1(scheme="BILOU"), pred, target, halves)


@pytest.mark.parametrize("scheme", [None, *PREFIXES])
@pytest.mark.parametrize("types", [("-PER", "-creative-work"), ("",)], ids=["typed", "untyped"])
def test_entities_in_any_sequence_of_tags(scheme, types):
    rng = np.random.default_rng(0)
    tags = ["O", *[prefix + own for prefix in PREFIXES[scheme or "IOBES"] for own in types]]
    target = [rng.choice(tags, rng.integers(8)).tolist() for _ in range(3000)]
    pred = [[str(rng.choice(tags)) if rng.random() < 0.2 else t for t in own] for own in target]
    if scheme:  # the true tags must be well-formed, and the predicted ones need not be
        pairs = [pair for pair in zip(pred, target, strict=True) if is_well_formed(pair[1], scheme)]
        pred, target = zip(*pairs, strict=True)
        assert sum(map(len, target)) > 200
    names = ("PER", "creative-work", "absent")
    metric = M.EntityF1(strict=scheme is not None, scheme=scheme, types=names)
    assert_gives(metric, pred, target, tools.entities(pred, target, scheme, names))


def test_lenient_bilou_is_lenient_iobes():
    pred, target = [["I-X", "L-X", "U-X", "L-X", "O"]], [["B-X", "L-X", "U-X", "B-X", "L-X"]]
    as_iobes = ([[t.replace("L-", "E-").replace("U-", "S-") for t in x[0]]] for x in (pred, target))
    assert_gives(M.EntityF1(scheme="BILOU"), pred, target, tools.entities(*as_iobes))
