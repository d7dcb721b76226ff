"""Columns by name, labels with slips, and a regressor's targets, in files."""

import duckdb
import numpy as np
import pytest

import unrectify as ur

X = [[0.5, -1.25, 3.0], [2.0, 1.375, -3.0], [-0.75, 4.5, 7.0]]
A, B, C = zip(*X)
NAMES = ("age", "mass__kg_", "c")


def network(outputs=2, inputs=None, **options):
    builder = ur.Builder(3)
    end = builder.dense(builder.input, np.eye(outputs, 3))
    return builder.build(end, **options).with_names(inputs)


@pytest.fixture
def table(tmp_path):
    def write(columns, separator=",", header=True):
        rows = [[*columns]] * header + [*zip(*columns.values())]
        path = tmp_path / "data.csv"
        path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), "utf-8")
        return path

    return write


@pytest.mark.parametrize("separator", ",\t;")
def test_columns_are_matched_by_name(table, separator):
    columns = {"\ufeff": range(3), "C": C, "note": ["p", "", "q"], " Age": A, "mass (kg)": B}
    samples = ur.load_samples(table(columns, separator), network(inputs=NAMES))
    assert (samples.values[:].tolist(), samples.labels) == (X, None)
    assert "The column 'note' was left out." in samples.notes


def test_parquet_is_matched_by_name_and_may_have_gaps_elsewhere(tmp_path):
    path = tmp_path / "data.parquet"
    duckdb.sql('SELECT 3 c, NULL::INT gap, 1 "Age", 2 "mass (kg)"').write_parquet(str(path))
    assert ur.load_samples(path, network(inputs=NAMES)).values[:].tolist() == [[1, 2, 3]]


def test_a_missing_column_is_never_filled_by_position(table):
    path, net = table({"agee": A, "mass_kg": B, "c": C}), network(inputs=NAMES)
    with pytest.raises(ur.DataError, match=r"Did you mean 'agee' for 'age'\?.*columns="):
        ur.load_samples(path, net)
    assert ur.load_samples(path, net, columns="0-2").values[:].tolist() == X
    with pytest.raises(ur.DataError, match="not in the place"):
        ur.load_samples(path, net, columns=["c", "mass_kg", "agee"])


def test_a_table_without_names_is_taken_in_order(table):
    for header in False, True:
        path = table({"0": A, "1": B, "2": C, "label": [0, 1, 0]}, header=header)
        samples = ur.load_samples(path, network(inputs=NAMES), labels=-1)
        assert samples.values[:].tolist() == X
        assert "in the order of the inputs" in samples.notes[0]


def test_names_that_are_numbers_make_a_header(table):
    path, net = table({"420": C, "400": A, "410": B}), network(inputs=[400, 410, 420])
    assert ur.load_samples(path, net).values[:].tolist() == X


def test_columns_picks_the_inputs_and_names_them(table):
    path = table({"c": C, "spare": A, "a, b": A, "m": B}, "\t")
    for columns in ["a, b", "M", 0], '"a, b",3,c', "2-3,0":
        samples = ur.load_samples(path, network(), columns=columns)
        assert (samples.values[:].tolist(), samples.network.input_names) == (X, ("a, b", "m", "c"))
    for columns, message in [
        (None, "columns="),
        (["c", "m"], "picks 2"),
        (["c", "m", "spar"], "Did you mean 'spare'"),
        (["c", "m", 0], "twice"),
    ]:
        with pytest.raises(ur.DataError, match=message):
            ur.load_samples(path, network(), columns=columns)


def test_samples_follow_the_names_of_another_network(table):
    samples = ur.load_samples(table({"a": A, "b": B, "c": C}), network())
    assert network(inputs=["c", "a", "b"])(samples.values).tolist() == [*map(list, zip(C, A))]


def labelled(table, odd, usual=("cat", "dog"), title="label"):
    labels = [*usual] * 10
    labels[6] = odd
    return table({"a": [1, 0] * 10, "b": [0, 1] * 10, "c": [0] * 20, title: labels})


@pytest.mark.parametrize("class_names", [None, ["cat", "dog"]])
@pytest.mark.parametrize("odd", ["Cat", "cat.", "CAT ."])
def test_a_slip_in_a_label_is_matched(table, class_names, odd):
    net = network(class_names=class_names)
    samples = ur.load_samples(labelled(table, odd), net)
    assert samples.labels.tolist() == ["cat", "dog"] * 10
    assert f"{odd!r} as 'cat'" in samples.notes[-1]
    assert ur.census(net, samples.values[:4], ["cat", "dog", odd, "dog"]).accuracy == 1


def test_a_full_stop_after_a_number_is_matched(table):
    samples = ur.load_samples(labelled(table, "0.0.", (0, 1)), network())
    assert ur.census(network(), samples.values, samples.labels).accuracy == 1


@pytest.mark.parametrize("class_names", [None, ["cat", "dog"]])
@pytest.mark.parametrize(
    ("odd", "usual"), [("cta", ("cat", "dog")), ("o", (0, 1)), (7, (0, 1)), (0.5, (0, 1))]
)
def test_a_label_that_fits_no_class_is_named_with_its_line(table, class_names, odd, usual):
    with pytest.raises(ur.DataError, match=f"Line 8 has the label {odd!r}"):
        ur.load_samples(labelled(table, odd, usual), network(class_names=class_names))


def test_letters_in_two_cases_may_be_two_classes():
    assert ur.Decision([0, 1]).match(["a"] * 20 + ["A"])[0].tolist() == [1] * 20 + [0]
    assert ur.Decision([0, 1], names=["no", "No"]).match(["No", "no"])[0].tolist() == [1, 0]


def test_a_column_of_class_names_is_the_labels(table):
    net = network(inputs=["a", "b", "c"], class_names=["cat", "dog"])
    assert ur.load_samples(labelled(table, "cat", title="pet"), net).labels[1] == "dog"


@pytest.mark.parametrize("targets", [[0.5, 1.5, 1.0], [151, 75, 141]])
def test_measurements_show_a_regressor(table, targets):
    samples = ur.load_samples(table({"a": A, "b": B, "c": C, "target": targets}), network(1))
    assert (samples.labels.tolist(), samples.network.decision) == (targets, None)
    assert "class" not in " ".join(samples.notes)


def test_targets_are_matched_to_the_outputs(table):
    path = table({"high": B, "a": A, "b": B, "c": C, "low": A})
    expected = [*map(list, zip(A, B))]
    named = ur.load_samples(path, network().with_names(outputs=["low", "high"]))
    assert named.labels.tolist() == expected
    listed = ur.load_samples(path, network(), labels="low,high")
    assert (listed.labels.tolist(), listed.network.output_names) == (expected, ("low", "high"))
    assert "left out" in ur.load_samples(path, network(3), labels=["low", "high"]).notes[-1]


def test_a_word_among_targets_is_named(table):
    path = labelled(table, "1.5 kg", (0.25, 0.75), "target")
    with pytest.raises(ur.DataError, match=r"Line 8 has the label '1\.5 kg'"):
        ur.load_samples(path, network(1, decision="none"))


def test_one_slip_among_two_classes_shows_no_regressor(table):
    with pytest.raises(ur.DataError, match="Line 8 has the label 11"):
        ur.load_samples(labelled(table, 11, (0, 1)), network(1))
