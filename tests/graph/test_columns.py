"""Finding names among titles."""

import pytest

import unrectify as ur
from unrectify.graph.columns import are_placeholders, find_columns, match_columns, names_from


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("petal width", "\ufeff Petal  WIDTH "),
        ("café", "cafe\u0301"),
        ("mass (kg)", "mass \uff08kg\uff09"),
        ("sepal_length__cm_", "sepal length (cm)"),
        ("sepal length (cm)", "sepal_length_cm"),
        ("_1st_floor", "1st floor"),
        ("age_", "age"),
        ("CD4+_cells", "CD4+ cells"),
        ("petal width", "Petal.Width"),
    ],
)
def test_a_title_matches_as_it_is_really_saved(name, title):
    assert find_columns([name], ["other", title]) == [1]


@pytest.mark.parametrize(
    ("name", "title"),
    [("cost", "cost %"), ("cost $", "cost %"), ("x1.1", "x11"), ("a-b", "a/b"), ("CD4+", "CD4")],
)
def test_signs_that_may_change_the_meaning_do_not_match(name, title):
    assert find_columns([name], [title]) == [None]


def test_the_closest_spelling_wins():
    assert find_columns(["T", "t", "a b"], ["a_b", "t", "A b", "T"]) == [3, 1, 2]


@pytest.mark.parametrize(
    ("names", "titles"),
    [(["a"], ["a", "a"]), (["a_b"], ["a b", "a-b"]), (["Ab", "aB"], ["ab", "c"])],
)
def test_a_tie_is_refused(names, titles):
    with pytest.raises(ur.DataError, match="could be"):
        find_columns(names, titles)


def test_one_error_lists_the_missing_columns_and_their_near_matches():
    message = "inputs 'height' and 'mass'. Did you mean 'heigth' for 'height'"
    with pytest.raises(ur.DataError, match=message):
        match_columns(["age", "height", "mass"], ["heigth", "age", "id"], "")


def test_titles_that_only_count_give_no_names():
    for titles in ["0", "1"], ["column_0", "column_1"], ["x[0]", "x[1]"]:
        assert names_from(titles, "x") is None
    assert not any(map(are_placeholders, (["400", "410"], ["1", "0"], ["a[0]", "b[1]"])))
    assert names_from([" a ", "", "a"], "x") == ("a", "x1", "a (2)")
