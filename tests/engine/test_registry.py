"""The registry of names, and the options that `create` reads."""

import pickle

import numpy as np
import pytest

import xutils as xu
from xutils import metrics as M
from xutils._engine import built_in, create_with, describe, parameters_of, registry


@pytest.mark.parametrize("users_first", [True, False])
def test_a_users_name_wins_over_a_built_in(monkeypatch, users_first):
    for table in ("_BUILT_IN", "_USERS"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))

    class Ours(M.Mean):
        """Shipped by xutils."""

    steps = [lambda: M.register("accuracy")(M.MAE), lambda: built_in("accuracy")(Ours)]
    for step in steps if users_first else reversed(steps):
        step()
    assert (M.create("accuracy"), M.registered()["accuracy"]) == (M.MAE(), M.MAE)
    with pytest.raises(ValueError, match="already names"):
        M.register("accuracy")(M.MSE)


def test_no_flag_takes_a_word_of_refusal_for_true():
    needed = {"sample_rate": 8000, "num_classes": 2, "num_clusters": 2, "net": "vgg"}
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
    assert M.create("psnr(quantize=true)").quantize


@pytest.mark.parametrize("value", ["yes", "1", 1])
def test_a_flag_is_a_bool_but_what_was_stored_with_another_value_opens(value):
    with pytest.raises(ValueError, match="PSNR: quantize must be True or False"):
        M.PSNR(quantize=value)
    metric, old = M.PSNR(quantize=np.True_), M.PSNR()
    vars(old)["quantize"] = value
    assert pickle.loads(pickle.dumps(old)).quantize is True
    evaluator = xu.Evaluator({"m": metric})
    state = {**evaluator.state_dict(), "version": 1, "metrics": {"m": describe(old)}}
    evaluator.load_state_dict(state)
    with pytest.raises(ValueError, match="quantize"):
        xu.Evaluator({"m": M.PSNR()}).load_state_dict(state)


@pytest.mark.parametrize("text", ["bleu(none)", "bleu(tokenize=none)"])
def test_a_tokenizer_named_none_is_not_taken_for_the_default(text):
    with pytest.raises(ValueError, match='tokenize="none" in quotes'):
        M.create(text)
