"""Conditions in the names of inputs and outputs."""

import pytest

import unrectify as ur

BOX = ur.Box([0, 0], [1, 1])
PLAIN = ur.zoo.example1()
NAMED = PLAIN.with_names(["petal width (cm)", "lambda"], ["P(setosa)", "a-b"])


def rows(net, text):
    return [str(clause) for clause in ur.Property.requires(net, BOX, text).unsafe]


@pytest.mark.parametrize(
    ("text", "numbered"),
    [
        ("petal width (cm) <= 2e1*lambda", "x0 <= 20*x1"),
        ("petal_width <= 2", "x0 <= 2"),
        ("petal_width_cm ≤ P(setosa) and not (Lambda > y1)", "x0 <= y0 and x1 <= y1"),
        ("""'a-b' - `lambda` >= 1.e0 or "P(setosa)" = x[0]""", "y1 - x1 >= 1 or y0 = x0"),
    ],
)
def test_names_mean_their_numbers(text, numbered):
    assert rows(NAMED, text) == rows(PLAIN, numbered)


def test_a_property_is_shown_as_it_could_be_typed():
    prop = ur.Property.requires(NAMED, BOX, "y1 <= x0") & ur.Property.rises(BOX, 0, 1)
    unsafe, trend = (row["condition"] for row in prop.summary().to_json()["shown"])
    assert (unsafe, trend) == ("'a-b' > petal width (cm)", "P(setosa) never falls as lambda grows")
    assert rows(NAMED, unsafe) == rows(PLAIN, "y1 > x0")


def test_classes_name_their_scores():
    net = PLAIN.with_decision(class_names=["cat", "dog"])
    assert rows(net, "dog > cat") == rows(PLAIN, "y1 > y0")


def test_a_name_that_is_the_number_of_another_input_must_say_which():
    net = PLAIN.with_names(["x1", "x2"])
    with pytest.raises(ur.DomainError, match=r"'x1' in quotes for the name, or x\[1\]"):
        rows(net, "y0 < x1")
    assert rows(net, "y0 < 'x1' + 2*x2 + 4*x[1]") == rows(PLAIN, "y0 < x0 + 6*x1")


@pytest.mark.parametrize(
    ("net", "text", "message"),
    [
        (NAMED, "lamda < 1", "'lamda' is no input or output, though 'lambda' is"),
        (NAMED, "lambda * lambda < 1", "lambda lambda.* is not linear"),
        (NAMED, "abs(lambda) < 1", "is not linear"),
        (PLAIN.with_names(["a", "b"], ["b", "c"]), "b < 1", r"Write x\[1\] or y\[0\]"),
    ],
)
def test_what_cannot_be_read_is_refused_in_the_users_names(net, text, message):
    with pytest.raises(ur.DomainError, match=message):
        rows(net, text)
