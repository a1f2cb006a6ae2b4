"""Whose metric a name stands for."""

from dataclasses import dataclass

import pytest

from xutils import metrics as M
from xutils._engine import built_in, create_with, parameters_of, registry


@pytest.mark.parametrize("users_first", [True, False])
def test_a_users_name_survives_a_later_built_in(monkeypatch, users_first):
    for table in ("_BUILT_IN", "_USERS"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))

    @dataclass(frozen=True)
    class Ours(M.Mean):
        """Shipped by a later release."""

    steps = [lambda: M.register("wer")(M.MAE), lambda: built_in("wer")(Ours)]
    for step in steps if users_first else reversed(steps):
        step()
    assert (M.create("wer"), M.registered()["wer"]) == (M.MAE(), M.MAE)
    with pytest.raises(ValueError, match="already names"):
        M.register("wer")(M.MSE)


def test_no_flag_takes_a_word_of_refusal_for_true():
    needed = {"sample_rate": 8000, "num_classes": 2, "num_clusters": 2}
    needed |= dict.fromkeys(("precision", "recall", "specificity", "sensitivity"), 0.5)
    flags = [
        (name, option)
        for name, factory in M.registered().items()
        for option, default in parameters_of(factory).items()
        if isinstance(default, bool) or option == "from_logits"
        if factory.__module__.startswith("xutils.")
    ]
    assert len(flags) > 30
    for name, option in flags:
        with pytest.raises(ValueError, match=f"{option} must be"):
            create_with(f"{name}({option}=no)", needed, {})
    assert M.create("psnr(quantize=yes)").quantize


@pytest.mark.parametrize("text", ["bleu(none)", "bleu(tokenize=none)"])
def test_a_tokenizer_named_none_is_not_taken_for_the_default(text):
    with pytest.raises(ValueError, match='tokenize="none" in quotes'):
        M.create(text)
