"""English keeps the tools' digits. A corpus that their tokenizers cannot read is refused."""

import dataclasses
import unicodedata

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same
from tests.metrics.text import tools
from xutils import metrics as M

# A prediction and its reference.
PAIRS = {
    "chinese": ("我今天想去北京看朋友", "我今天想去上海看朋友"),
    "japanese": ("明日は東京で友達に会います。", "明日は大阪で友達に会います。"),
    "thai": ("วันนี้อากาศดีมากเลยครับ", "วันนี้อากาศร้อนมากเลยครับ"),
    "khmer": ("ថ្ងៃនេះអាកាសធាតុល្អណាស់", "ថ្ងៃនេះអាកាសធាតុក្តៅណាស់"),
    "segmented": ("我 今天 想 去 北京 看 朋友", "我 今天 想 去 上海 看 朋友"),
    "hindi": ("आज मौसम अच्छा है", "आज मौसम बहुत अच्छा है"),
    "russian": ("сегодня очень хорошая погода", "сегодня очень плохая погода"),
    "korean": ("오늘 날씨가 정말 좋습니다", "오늘 날씨가 정말 춥습니다"),
    "french": ("Il a été élu à Paris", "Il a été réélu à Paris"),
    "vietnamese": ("Hôm nay trời rất đẹp", "Hôm nay trời rất nóng"),
    "english": ("The cat sat on the mat.", "The cat sat on a mat."),
    "names": ("Beyoncé met José Martínez today", "Beyoncé visited José Martínez today"),
    "loanwords": ("a naïve guest of the café left", "the naïve guest of the café left"),
    "quoting": ("The name 北京 means “north capital”", "The name 北京 means “northern capital”"),
}
UNSPACED = {"chinese", "japanese", "thai", "khmer"}
NOT_LATIN = UNSPACED | {"segmented", "hindi", "russian", "korean"}
ENGLISH, CHINESE = PAIRS["english"], PAIRS["chinese"]


@dataclasses.dataclass
class Case:
    metric: M.Metric
    tokenizer: str
    refuses: set

    def stated(self):
        return dataclasses.replace(self.metric, tokenize=self.tokenizer)


CASES = {
    "wer": Case(M.WER(), "whitespace", UNSPACED),
    "bleu": Case(M.BLEU(), "13a", UNSPACED),
    "chrf": Case(M.ChrF(), "whitespace", set()),
    "chrf++": Case(M.ChrF(2), "whitespace", UNSPACED),
    "ter": Case(M.TER(), "tercom", UNSPACED),
    "ter-unsplit": Case(M.TER(asian_support=True), "tercom", UNSPACED),
    "rouge": Case(M.ROUGE(), "ascii", NOT_LATIN | {"french", "vietnamese"}),
    "squad": Case(M.SQuAD(), "ascii", NOT_LATIN),
}


def cases(*without):
    names = [name for name in CASES if name not in without]
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def scored(metric, pairs, batch_size=100, **extras):
    state = metric.init()
    for start in range(0, len(pairs), batch_size):
        part = slice(start, start + batch_size)
        own = {name: values[part] for name, values in extras.items()}
        state = metric.update(state, *zip(*pairs[part], strict=True), **own)
    return metric.compute(state)


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@cases()
@pytest.mark.parametrize("language", PAIRS)
def test_the_default_gives_the_tools_number_or_names_its_tokenizer(case, language):
    """test_against_tools.py holds each stated tokenizer to its tool."""
    pairs = [PAIRS[language]]
    as_the_tool = scored(case.stated(), pairs)
    if language in case.refuses:
        with pytest.raises(ValueError, match=f'references.*"{case.tokenizer}"'):
            scored(case.metric, pairs)
    else:
        assert_same(scored(case.metric, pairs), as_the_tool, rtol=1e-12)


@cases("chrf")
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_the_corpus_decides_and_not_a_batch(case, batch_size):
    rare = [CHINESE, *[ENGLISH] * 20]
    assert_same(scored(case.metric, rare, batch_size), scored(case.stated(), rare), rtol=1e-12)
    with pytest.raises(ValueError, match="a tenth or more"):
        scored(case.metric, [CHINESE] * 2 + rare, batch_size)


@cases("chrf")
def test_a_slice_is_judged_by_itself_and_a_masked_sample_not_at_all(backend, case):
    pairs, group = [CHINESE, *[ENGLISH] * 20], backend(np.minimum(np.arange(21), 1))
    with pytest.raises(ValueError, match="in one slice"):
        scored(M.Grouped(case.metric, 2), pairs, group=group)
    found = scored(case.metric, pairs[:2], mask=backend(np.array([False, True])))
    assert_same(found, scored(case.metric, [ENGLISH]))


@cases("chrf")
@pytest.mark.parametrize("wrap", [M.PerSample, M.Bootstrap, lambda metric: M.Running(metric, 2)])
def test_a_wrapper_refuses_too(case, wrap):
    evaluator = xu.Evaluator({"": wrap(case.metric)})
    evaluator.update(*zip(CHINESE, ENGLISH, strict=True))
    with pytest.raises(ValueError, match="a tenth or more"):
        evaluator.compute()


@cases()
def test_an_answer_in_the_wrong_script_is_only_wrong(case):
    pairs = [(CHINESE[0], ENGLISH[1])]
    assert_same(scored(case.metric, pairs), scored(case.stated(), pairs))


@cases("chrf")
def test_a_refused_state_computes_once_the_tokenizer_is_stated(case):
    refusing, stated = xu.Evaluator({"": case.metric}), xu.Evaluator({"": case.stated()})
    refusing.update(*zip(CHINESE, strict=True))
    stated.load_state_dict(refusing.state_dict())
    assert_same(list(stated.compute().values()), _values(scored(case.stated(), [CHINESE])))


def _values(result):
    return list(result.values()) if isinstance(result, dict) else [result]


def test_the_cures_for_chinese():
    pred, target = zip(CHINESE, strict=True)
    assert scored(M.BLEU("zh"), [CHINESE]) == pytest.approx(52.5, abs=0.05)
    asian = {"normalized": True, "asian_support": True}
    assert (
        scored(M.TER(**asian), [CHINESE]) == tools.translations("TER", pred, target, **asian) == 20
    )
    assert scored(M.CER(), [CHINESE]) == scored(M.WER(normalize=" ".join), [CHINESE]) == 0.2


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("आज मौसम अच्छा है।", "आज मौसम अच्छा है"),
        ("我用iPhone拍照、好吗。", "我 用 iphone 拍 照 好 吗"),
        ("コーヒー・を飲む。", "コ ー ヒ ー を 飲 む"),
        ("วันนี้ดี", "วั น นี้ ดี"),
        ("Größe_42, «Привет» 오늘 날씨", "größe 42 привет 오늘 날씨"),
        (decomposed("Déjà vu à Hà Nội が"), "déjà vu à hà nội が"),
        ("می\u200cروم به خانه", "می\u200cروم به خانه"),
    ],
)
def test_the_unicode_tokens_of_rouge(text, tokens):
    metric, shorter = M.ROUGE(tokenize="unicode"), " ".join(tokens.split()[1:])
    assert_same(scored(metric, [(text, text)]), dict.fromkeys(tools.ROUGES, 1.0))
    expected = tools.summaries([tokens], [shorter], tokenize=str.split)
    assert_same(scored(metric, [(text, shorter)]), expected, rtol=1e-12)


@pytest.mark.parametrize("stem", [False, True])
def test_unicode_is_the_tools_tokenizer_on_plain_english(stem):
    pair = (
        "The cat's toys, 3 of them,\nare an over_priced mess.",
        "Cats own a toy.\nThe mess stays.",
    )
    assert_same(scored(M.ROUGE(stem, tokenize="unicode"), [pair]), scored(M.ROUGE(stem), [pair]))
    assert_same(scored(M.SQuAD(tokenize="unicode"), [pair]), scored(M.SQuAD(), [pair]))


def test_rouge_takes_a_function():
    pairs = [("Ein Haus\nam See,\n", "ein Haus am\nSee ,"), PAIRS["hindi"]]
    expected = tools.summaries(*zip(*pairs, strict=True), tokenize=str.split)
    assert_same(scored(M.ROUGE(tokenize=lambda line: iter(line.split())), pairs), expected)
    for wrong in (str.lower, len, lambda line: [1, 2], lambda line: {"input_ids": [1]}):
        with pytest.raises(ValueError, match="tokenize must give a list of strings"):
            scored(M.ROUGE(tokenize=wrong), pairs)


@pytest.mark.parametrize(
    ("pred", "answer", "exact_match", "f1"),
    [
        ("《红楼梦》", "红楼梦", 100, 100),
        ("北京市", "北京", 0, 80),
        ("«Война и мир»", "война и мир", 100, 100),
        ("नई दिल्ली।", "दिल्ली", 0, 200 / 3),
        (decomposed("Hà Nội"), "hà nội", 100, 100),
    ],
)
def test_answers_in_any_script(pred, answer, exact_match, f1):
    found = scored(M.SQuAD(tokenize="unicode"), [(pred, answer)])
    assert_same(found, {"exact_match": exact_match, "f1": f1})


@pytest.mark.parametrize("metric", [M.WER(), M.CER()], ids=str)
@pytest.mark.parametrize("space", ["\xa0", "\t", "\n", "\u202f", "\u3000"], ids=ascii)
def test_transcripts_that_look_equal_have_no_errors(metric, space):
    assert scored(metric, [(f"we met{space}at noon", "we met at noon")]) == 0
    assert scored(metric, [("déjà vu 한국", decomposed(f"déjà{space}vu 한국"))]) == 0


def test_a_run_of_whitespace_counts_for_cer_alone():
    pairs = [("a \tb", "a b")]
    assert (scored(M.WER(), pairs), scored(M.CER(), pairs)) == (0, 1 / 3)


@cases("wer")
def test_accents_in_two_forms_are_refused_but_not_those_of_a_name(case):
    text, name = "un café au lait", "José sat on the mat"
    for pair in [(decomposed(text), text), (text, decomposed(text))]:
        with pytest.raises(ValueError, match=f'NFC.*tokenize="{case.tokenizer}"'):
            scored(case.metric, [pair])
    for pair in [(decomposed(text), decomposed(text)), (decomposed(name), name)]:
        assert_same(scored(case.metric, [pair]), scored(case.stated(), [pair]))


@pytest.mark.parametrize("language", ["korean", "japanese", "vietnamese"])
def test_decomposed_letters_of_other_scripts_are_refused(language):
    text = PAIRS[language][1]
    with pytest.raises(ValueError, match="NFC"):
        scored(M.ChrF(), [(decomposed(text), text)])
