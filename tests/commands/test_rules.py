"""Rules choose as plain globs would, however many there are."""

import fnmatch

from hypothesis import given
from hypothesis import strategies as st

from tilecast._checkpoints.globs import Globs
from tilecast._checkpoints.rules import Rule, Rules


@given(st.lists(st.text("ab.*?[]!", max_size=7), max_size=30), st.text("ab.[]", max_size=5))
def test_the_index_of_globs_misses_none(globs, name):
    globs += [f"{name[:cut]}[.ab]{name[cut + 1 :]}" for cut in range(len(name))]
    expected = {glob for glob in globs if glob == name or fnmatch.fnmatchcase(name, glob)}
    assert Globs(globs).matching(name) == expected


def test_a_name_is_not_tried_against_every_pattern(monkeypatch):
    tries, match = [], fnmatch.fnmatchcase
    monkeypatch.setattr(fnmatch, "fnmatchcase", lambda *pair: tries.append(pair) or match(*pair))
    names = [f"model.layers.{n}.{end}" for n in range(300) for end in ("weight", "bias")]
    rules = Rules([Rule(tuple(names[::2])), *(Rule((f"model.layers.{n}.*",)) for n in range(300))])
    rules.check_patterns(names, "tensor")
    assert [rules.place_of(name) for name in names[-4:]] == [0, 299, 0, 300]
    assert len(tries) < 2 * len(names)
