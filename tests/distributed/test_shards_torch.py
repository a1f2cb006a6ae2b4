"""The index that torch.distributed.checkpoint pickles."""

import pickle
from fractions import Fraction

import pytest

from xutils.backend import ArraySpec, backend_for


def test_an_index_may_name_no_other_class(tmp_path):
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Fraction(1, 2)))
    with pytest.raises(RuntimeError, match=r"fractions\.Fraction is not allowed"):
        backend_for("torch").shards.load(tmp_path, {"weight": (ArraySpec("float32", (1,)), None)})
