import pytest

from agr_jax.cli import audit


@pytest.mark.parametrize(
    ("count", "labels", "groups"),
    [
        (0, "0 rows; about 0 are wrong", "0 groups;"),
        (1, "1 row; about 1 is wrong", "1 group;"),
        (1200, "1,200 rows; about 1,200 are wrong", "1,200 groups;"),
    ],
)
def test_a_summary_s_words_agree_with_its_counts(count, labels, groups):
    copies = [{"labels_differ": False, "across_splits": False}] * count
    found = {"examples": count, "estimated_wrong": count, "duplicates": copies}
    first, _, last = audit.summary(found | {"label_issues": [], "confused": [], "cues": {}})
    assert labels in first and groups in last
