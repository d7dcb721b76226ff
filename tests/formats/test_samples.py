"""Samples as users save them: the clean result, or one refusal that names the cause."""

import gzip
import io
import tracemalloc

import duckdb
import numpy as np
import pytest

import unrectify as ur
from unrectify.graph.arrays import finite_rows
from unrectify.graph.builder import Builder
from unrectify.support.errors import DataError

X = [[0.5, -1.25, 3.0], [2.0, 1.375, -3.0], [-0.75, 4.5, 7.0]]
BODY = "0.5,-1.25,3,1\n2,1.375,-3,0\n-0.75,4.5,7,1\n"
HEADER = "a,b,c,label\n"


def network(shape):
    builder = Builder(shape)
    return builder.build(builder.relu(builder.input))


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, dict):
            np.savez(path, **content)
        elif isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def parquet(tmp_path):
    def write(query):
        path = tmp_path / "split=test [1]" / "data.parquet"
        path.parent.mkdir(exist_ok=True)
        duckdb.sql(query).write_parquet(str(path))
        return path

    return write


def read(path, shape=3, **options):
    samples = ur.load_samples(path, network(shape), **options)
    return samples.values[:].tolist(), None if samples.labels is None else samples.labels.tolist()


SPELLINGS = {
    "clean": lambda t: t,
    "bom and crlf": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "mixed line ends": lambda t: t.replace("\n", "\r\n", 1).replace("0\n", "0\r"),
    "tabs": lambda t: t.replace(",", "\t"),
    "aligned": lambda t: "  " + t.replace(",", "   "),
    "spaced": lambda t: t.replace(",", " , "),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "quoted": lambda t: "".join('"' + r.replace(",", '","') + '"\n' for r in t.split()),
    "blank rows": lambda t: "\n" + t.replace("\n", "\n  \n") + ",,,\n" * 4,
    "spare separators": lambda t: t.replace("\n", ",\n"),
    "title": lambda t: "Results of 2024,,,\n\n" + t,
    "title with a comma": lambda t: "Results, second run\n" + t,
    "details": lambda t: "sep=,\n# Exported today\nRows:,3\n" + t,
    "minus sign": lambda t: t.replace("-", "−"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize("words", [False, True])
def test_spellings_of_a_table_agree(save, spelling, header, words):
    body = BODY.replace(",1\n", ",cat\n").replace(",0\n", ",dog\n") if words else BODY
    path = save(SPELLINGS[spelling](header + body))
    labels = ["cat", "dog", "cat"] if words else [1, 0, 1]
    assert read(path, labels=None if header else -1) == (X, labels)


@pytest.mark.parametrize(
    "header", ["# " + HEADER, "0,1,2,label\n", "1x1,1x2,1x3,Label \n", HEADER + "m,m,kg,\n"]
)
def test_headers_are_not_samples(save, header):
    assert read(save(header + BODY)) == (X, [1, 0, 1])


@pytest.mark.parametrize("header", [",a,b,c,label", ",0,1,2,3", "id,a,b,c,y"])
def test_row_numbers_are_no_input(save, header):
    path = save(header + "".join(f"\n{i},{row}" for i, row in enumerate(BODY.split())))
    assert read(path, labels=-1) == (X, [1, 0, 1])
    with pytest.raises(DataError, match="3 columns"):
        read(path, 4, labels=-1)


def test_a_counting_first_row_is_ambiguous(save):
    path = save("0,1,2,3\n" + BODY)
    with pytest.raises(DataError, match="header=True or False"):
        read(path, 4)
    assert len(read(path, 4, header=True)[0]) == 3
    assert len(read(path, 4, header=False)[0]) == 4


@pytest.mark.parametrize("header", ["", "x\n", "Title\n\nx\n"])
def test_a_single_column(save, header):
    assert read(save(header + "0.5\n2\n"), 1) == ([[0.5], [2.0]], None)


@pytest.mark.parametrize(
    ("text", "size", "message"),
    [
        ("", 3, "empty"),
        (HEADER, 3, "no samples"),
        (BODY, 3, "labels="),
        (HEADER + BODY, 4, "rename"),
        ("x,y,colour\n0.5,1.5,1\n", 2, "labels="),
        ("0,1\n0.5,1.5\n2.0,3.0\n", 2, "header="),
        (HEADER + "n/a,n/a,n/a,cat\n" + BODY, 3, "Line 2 has 'n/a'"),
        (HEADER + BODY + "1,nan,3,0\n", 3, "Line 5 has 'nan' in the column 'b'"),
        (HEADER + BODY + "1,,3,0\n", 3, "Line 5 has an empty cell"),
        (HEADER + BODY + "1,2,3,NA\n", 3, "Line 5 has no label"),
        (HEADER + BODY + "1,2,3,4,0\n", 3, "Line 5 has 5 cells"),
        ("a;b\n1,234;5\n", 2, "'1,234'"),
        ("a;b\n1.234;5,5\n2;0,5\n", 2, "'1.234'"),
        ("n/a\n1\n2\n", 1, "Line 1"),
        ("about 0.5\n1\n2\n", 1, "Line 1"),
        ("x\n#DIV/0!\n1\n2\n", 1, "Line 2"),
        ('x\n""\n1\n2\n', 1, "Line 2"),
        (BODY.encode("utf-16"), 4, "UTF-8"),
    ],
)
def test_doubtful_tables_are_refused(save, text, size, message):
    with pytest.raises(DataError, match=message):
        read(save(text), size)


def test_a_table_is_held_once(save):
    text = ("cat" + ",0.5" * 300 + "\n") * 1500
    path, net = save(gzip.compress(text.encode()), "data.csv.gz"), network(300)
    load = ur.load_samples
    tracemalloc.start()
    samples = load(path, net, labels=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples.values.shape == (1500, 300)
    assert peak < 2 * 1500 * 300 * 8


@pytest.mark.parametrize(
    ("content", "name", "labels"),
    [
        ("1\n0\n1\n", "l.txt", [1, 0, 1]),
        ("digit\r\n1.0\r\n0.0\r\n1.0\r\n", "l.csv", [1, 0, 1]),
        (",0\n0,1\n1,0\n2,1\n", "l.csv", [1, 0, 1]),
        ("0,1\n1,0\n0,1\n", "l.csv", [1, 0, 1]),
        ("big cat\nbig dog\nowl\n", "l.txt", ["big cat", "big dog", "owl"]),
        ("y\nn\ny\n", "l.txt", ["y", "n", "y"]),
        ("species\ncafé\ncafe\u0301\nNA\n", "l.csv", ["café", "café", "NA"]),
        ("file,label\na.png,p\nb.png,q\nc.png,p\n", "l.csv", ["p", "q", "p"]),
        (np.array([b"p", b"q", b"p"]), "l.npy", ["p", "q", "p"]),
        ({"x": X, "y": [[1], [0], [1]]}, "l.npz", [1, 0, 1]),
    ],
)
def test_labels_in_a_second_file(save, content, name, labels):
    assert read(save(np.array(X), "x.npy"), labels=save(content, name)) == (X, labels)


@pytest.mark.parametrize("text", ["1\n0\n", "1\n0\n1\n0\n", "label\np\nq\n", "p\nq\np\nq\n"])
def test_labels_of_another_length(save, text):
    with pytest.raises(DataError, match=r"3 samples but \d labels"):
        read(save(np.array(X), "x.npy"), labels=save(text))


def test_parquet(parquet):
    rows = "(VALUES (0.5, -1.25, 3, 'p'), (2, 1.375, -3, 'q'), (-0.75, 4.5, 7, 'p')) t(a,b,c,label)"
    expected = (X, ["p", "q", "p"])
    assert read(parquet(f"SELECT *, 7 AS __index_level_0__ FROM {rows}")) == expected
    assert read(parquet(f"SELECT label, [a, b, c] AS x FROM {rows}")) == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("1 a, 2 b, NULL::DOUBLE c", "empty cell"),
        ("[1, NULL, 3] x", "nan"),
        ("[[1], [2], [3]] x", "flat list"),
        ("['a', 'b', 'c'] x", "flat list"),
        ("1 a, 2 b, {'bytes': 'png'} c", "plain number"),
        ("1 a, 2 b, 3 c WHERE false", "no samples"),
    ],
)
def test_doubtful_parquet_is_refused(parquet, query, message):
    with pytest.raises(DataError, match=message):
        read(parquet(f"SELECT {query}"))


def test_npz_keys(save):
    assert read(save({"x": X, "y": [1, 0, 1]}, "d.csv.npz")) == (X, [1, 0, 1])
    path = save({"x_train": X[:2], "x_test": X, "y_test": [1, 0, 1]}, "d.npz")
    assert read(path, key="x_test", labels="y_test") == (X, [1, 0, 1])
    for options in ({}, {"key": "test"}, {"key": "x_test", "labels": "test"}):
        with pytest.raises(DataError, match=r"x_train|neither"):
            read(path, **options)


@pytest.mark.parametrize("name", ["d.npy", "d.npz", "d.parquet", "d.csv.gz", "d-ubyte", "d.gz"])
@pytest.mark.parametrize("kept", [0, 20, -3])
def test_empty_and_cut_files_are_refused(save, name, kept):
    buffer = io.BytesIO()
    (np.savez if name == "d.npz" else np.save)(buffer, np.array(X))
    with pytest.raises(DataError):
        read(save(buffer.getvalue()[:kept], name))


def test_pickles_are_not_run(save, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for path in save(np.array([Trap()]), "d.npy"), save({"x": np.array([Trap()])}, "d.npz"):
        with pytest.raises(DataError, match="Python objects"):
            read(path)
    assert not (tmp_path / "ran").exists()


def test_nan_in_an_array_is_refused_when_read(save):
    samples = ur.load_samples(save(np.array([X[0], [1, np.nan, 3]]), "d.npy"), network(3))
    with pytest.raises(DataError, match="Sample 1 holds nan"):
        finite_rows(samples.values[:])


def test_channels_last_bytes_stay_on_disk_and_are_prepared_by_channel(save):
    images = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)
    path, mean, std = save(images, "d.npy"), [0.1, 0.2, 0.3], [1, 2, 4]
    expected = (images / 255 - mean) / std
    for shape, values in ((3, 4, 6), expected.transpose(0, 3, 1, 2)), ((4, 6, 3), expected):
        samples = ur.load_samples(path, network(shape), scale=255, mean=mean, std=std)
        np.testing.assert_allclose(samples.values[:], values.reshape(5, -1))
        assert not samples.values.raw.flags.writeable  # A copy would be.
    for shape, options, message in [
        ((3, 4, 6), {}, "scale=255"),
        ((3, 4, 6), {"scale": 1 / 255}, "scale=255"),
        (72, {"scale": 255}, "order of its channels"),
        ((3, 6, 4), {"scale": 255}, "another order"),
        ((3, 4, 6), {"scale": 255, "mean": images[0]}, "another order"),
        ((3, 4, 6), {"scale": 255, "mean": [1, 2]}, "each channel"),
        ((3, 4, 6), {"scale": 255, "std": 0}, "positive"),
    ]:
        with pytest.raises(DataError, match=message):
            read(path, shape, **options)


def test_mnist_in_every_form(shared, save):
    images, labels = (
        shared / "mnist" / f"t10k-{n}-ubyte.gz" for n in ("images-idx3", "labels-idx1")
    )
    plain = gzip.decompress(images.read_bytes())
    net = network((1, 28, 28))
    expected = ur.load_samples(shared / "mnist" / "test.npz", net, scale=255)
    assert expected.labels[:3].tolist() == [7, 2, 1]
    for path in images, save(plain, "t10k-images.idx3-ubyte"):
        samples = ur.load_samples(path, net, labels=labels, scale=255)
        np.testing.assert_array_equal(samples.values[::50], expected.values[::50])
        np.testing.assert_array_equal(samples.labels, expected.labels)
    with pytest.raises(DataError, match="truncated"):
        ur.load_samples(save(plain[:-1], "cut"), net, scale=255)
    table = save("\n".join(",".join(map(str, plain[16 + 784 * i :][:784])) for i in range(3)))
    assert read(table, 784, scale=255)[0] == expected.values[:3].tolist()
    with pytest.raises(DataError, match="scale=255"):
        read(table, 784)
