"""Whose metric a name stands for."""

from dataclasses import dataclass

import pytest

from xutils import metrics as M
from xutils._engine import built_in, registry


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
