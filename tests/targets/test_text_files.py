"""Numbers in text, as people save them: read as a clean file is, or refused with the cause."""

import json
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import DTYPES, FLOAT32, widen
from fprev.targets.data_options import options_from_data
from fprev.targets.data_sources import DataFile

VECTOR = [1.5, -2.25, 3]
MATRIX = [[1.5, -2.25], [3, 0.5], [4, 8]]


@pytest.fixture
def read(tmp_path):
    def read(content, shape=None, name="", format=FLOAT32):
        path = tmp_path / "x.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.notes = []
        source = DataFile(f"{path}:{name}" if name else str(path)).one("a")
        return widen(source.read([shape] if shape else [], format, read.notes.append)).tolist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n-2.25\n3\n",
        "1.5 -2.25   3",
        "1.5, -2.25, 3,\n",
        "1.5,\n-2.25,\n3\n",
        "\ufeff1.5\r\n-2.25\r\n3\r\n\r\n",
        "1.5\r-2.25\r3\r",
        "value\n1.5\n-2.25\n3\n",
        "Run 3, Tuesday\n\nGröße in m\n1.5\n-2.25\n3\n",
        "# saved by NumPy\n1.500e+00\n-2.250e+00\n3.000E+00\n",
        '"1.5"\n"\u22122.25"\n"+3"\n',
        "0x1.8p+0\n-0x1.2p+1\n3\n",
        "Wert\n1,5\n-2,25\n3\n",
        "0,15e1\n-2,25\n3,0\n",
        '"1,5"\n"-2,25"\n"3,0"\n',
        "1,5;-2,25;3\n",
        "0\n1.5\n-2.25\n3\n",
        ",0\n0,1.5\n1,-2.25\n2,3\n",
        "id,value\n1,1.5\n2,-2.25\n3,3\n",
        "Results,\n,\nvalue,remark\n1.5,checked\n-2.25,too low\n3,fine\n",
        "north,1.5\nsouth,-2.25\neast,3\n",
    ],
)
def test_a_vector(read, content):
    assert read(content, (3,)) == VECTOR


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2.25\n3,0.5\n4,8\n",
        "  1.5  -2.25\n  3    0.5\n  4    8\n",
        "a\tb\n1.5\t-2.25\n3\t0.5\n4\t8\n",
        "sep=;\r\nu;v\r\n1,5;-2,25\r\n3;0,5\r\n4;8\r\n;\r\n;\r\n",
        "1.5;-2.25;\n3;0.5;\n4;8;\n",
        "0,1\n1.5,-2.25\n3,0.5\n4,8\n",
        ",0,1\n7,1.5,-2.25\n2,3,0.5\n5,4,8\n",
        '"","V1","V2"\n"1",1.5,-2.25\n"2",3,0.5\n"3",4,8\n',
        '"V1" "V2"\n"1" 1.5 -2.25\n"2" 3 0.5\n"3" 4 8\n',
    ],
)
def test_a_matrix(read, content):
    assert read(content, (3, 2)) == MATRIX


def test_a_column_by_its_name_and_a_transpose(read):
    assert read("day,x,y\n2024-01-01,1.5,\n2024-01-02,-2.25,7\n2024-01-03,3,7\n", (3,), "x") == VECTOR
    assert read("1.5,3,4\n-2.25,0.5,8\n", (3, 2), "T") == MATRIX


def test_what_is_left_out_or_rounded_is_said(read):
    read("1.5\n-2.25\n3\n", (3,))
    assert read.notes == []
    read("id,x\n0,0.1\n1,2\n", (2,))
    said = "line 2 is the first with data; the first column is an index; each number is rounded to the nearest float32"
    assert read.notes[0].endswith(said)


@pytest.mark.parametrize(
    "content, shape, message",
    [
        ("x\n1.5\n2\n".encode("utf-16"), (2,), 'UTF-16 .* save it as UTF-8 .in Excel, "CSV UTF-8"'),
        ("Größe\n1.5\n2\n".encode("cp1252"), (2,), "code page"),
        ("7,500\n2,250\n", (2,), "line 1: '7,500' may be 7.500 or 7500"),
        ("1.500;2\n3;4\n", (2, 2), "line 1: '1.500' may be 1.500 or 1500"),
        ('2\n"1,234.5"\n', (2,), "line 2: '1,234.5' has thousands separators"),
        ("1,5;2.5\n", (2,), "one decimal mark"),
        ("0,5\n1,7\n", (2,), "ambiguous.*index.*decimal marks"),
        ("1,5\n7,25\n", None, r"ambiguous.*\(2, 2\) as it stands.*\(2,\) if commas.*-n or --shape"),
        ("0\n1.5\n2.5\n", None, r"ambiguous.*\(3,\).*\(2,\) if line 1 is a header"),
        ("1.O\n2\n3\n", (2,), "line 1: '1.O' is not a number"),
        ("x\nabout 1.5\n2\n", None, "line 2 has 2"),
        ('x\n""\n2\n', None, "line 2: '' is an empty cell"),
        ("1.5 k\n2 M\n", None, "line 1: 'k' is not a number"),
        ("NA\n2\n3\n", None, "line 1: 'NA' is not a number"),
        ("1\n#N/A\n3\n", None, "line 2: '#N/A' is not a number"),
        ('1\n2\n""\n', None, "line 3: '' is an empty cell"),
        ("1.5,,2\n", None, "empty cell"),
        ("1.5,2\n3.5\n4,5\n", None, "line 2: '3.5' has 1 value"),
        ("u,v,w\n1.5,2,\n3,4,\n", None, "the header has 3"),
        ("u,v\n1.5,2\n3,4\n", (2,), r"has shape \(2, 2\), but \(2,\) is needed.*column of: u, v"),
        ("1\n2\n3\n4\n", (2, 2), r"has shape \(4,\)"),
        ("1\n1e39\n", (2,), "line 2: '1e39' is outside the range of float32"),
        ("just words\n", None, "no numbers"),
        ("\n\n", None, "no numbers"),
    ],
)
def test_what_is_in_doubt_is_refused(read, content, shape, message):
    with pytest.raises(fprev.FprevError, match=message):
        read(content, shape)


@pytest.mark.parametrize("first", ['""', "?", "-", "--", "n.a.", "<NA>", "missing", "$1.5", "<0.5", "~3", "O.5", ""])
@pytest.mark.parametrize("above", ["", "value\n"])
@pytest.mark.parametrize("shape", [None, (3,)])
def test_a_first_value_that_is_no_number_is_not_taken_for_a_header(read, above, first, shape):
    with pytest.raises(fprev.FprevError, match=f"line {1 + bool(above)}: "):
        read(f"{above}{first}\n-2.25\n3\n", shape)


@pytest.mark.parametrize(
    "content, line",
    [
        ("value\nfailed\n-2.25\n3\n", 2),
        ("1.5\n\n3\n", 2),
        (",1\n2,3\n4,5\n", 1),
        (",0\n2.5,3\n4.5,5\n", 1),
        ("failed,1,2\n3,4,5\n7,8,9\n", 1),
        ("failed 2\n3 4\n5 6\n", 1),
        (",\n2.5,3\n4,5\n", 1),
        ("u,v\n,0\n2,3\n4,5\n", 2),
        ("u,v\nfailed,failed\n2,3\n4,5\n", 2),
        ("north,\nsouth,-2.25\neast,3\n", 1),
        ("place,value\nnorth,failed\nsouth,-2.25\neast,3\n", 2),
        (",-2.25,3\n", 1),
        ("failed,-2.25,3\n", 1),
        ("1.5,failed,3\n", 1),
    ],
)
def test_with_no_shape_nothing_that_may_be_data_is_left_out(read, content, line):
    with pytest.raises(fprev.FprevError, match=f"line {line}: .* may have a missing or mistyped value.*-n or --shape"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "value\n1.5\n-2.25\n3\n",
        "Run 3\n\nvalue\n1.5\n-2.25\n3\n\n",
        "sep=,\nvalue\n1.5\n-2.25\n3\n",
        "# saved by NumPy\n1.5\n-2.25\n3\n",
        ",0\n0,1.5\n1,-2.25\n2,3\n",
        "Results\nplace,value\nnorth,1.5\nsouth,-2.25\neast,3\n",
    ],
)
def test_a_plain_header_needs_no_shape(read, content):
    assert read(content) == VECTOR


def test_a_decimal_is_rounded_once(read):
    """By way of float64, each would first land on a tie."""
    assert read("7.038531e-26") == [np.uint32(0x15AE43FD).view(np.float32)]
    assert read("1.00390625000000000001 1.00390625 1.01171874999999999999", format=DTYPES["bfloat16"]) == [
        1.0078125,
        1,
        1.0078125,
    ]


@pytest.mark.parametrize("format", DTYPES.values(), ids=str)
def test_printed_values_keep_their_bits(read, format):
    values = np.frombuffer(np.random.default_rng(0).bytes(400 * format.dtype.itemsize), format.dtype)
    values = widen(values)[np.isfinite(widen(values))]
    assert np.array(read(" ".join(map(repr, values.tolist())), format=format)).tobytes() == values.tobytes()


def test_special_values_need_a_dtype_that_has_them(read):
    assert str(read("-0.0 inf -Infinity NaN 1e-60")) == "[-0.0, inf, -inf, nan, 0.0]"
    for text, dtype in (("inf", "float8_e4m3fn"), ("500", "float8_e4m3fn"), ("nan", "float4_e2m1fn")):
        with pytest.raises(fprev.FprevError, match="outside the range"):
            read(text, format=DTYPES[dtype])


def test_every_command_reads_text(cli):
    x, y = np.random.default_rng(0).standard_normal((2, 20), np.float32)
    Path("xy.csv").write_text("a,b\n" + "".join(f"{p!s},{q!s}\n" for p, q in zip(x, y, strict=True)))
    np.savetxt("x.txt", x)
    np.savetxt("dot.txt", [x @ y])
    np.save("y.npy", y)
    fprev.reveal("numpy.dot", n=20).save("s.json")
    for operands in ("xy.csv", "xy.csv:a xy.csv:b", "x.txt y.npy"):
        assert json.loads(cli(f"replay s.json {operands} --json").out)["values"] == float(x @ y).hex()
        assert cli(f"audit s.json {operands} --output dot.txt").status == 0
    assert cli("error s.json --data xy.csv").out == cli("error s.json --data x.txt y.npy").out != ""
    assert "float16" in cli("error numpy.sum --dtype float16 --data x.txt").out
    unset = dict.fromkeys(["n", "shape", "dtype", "op", "inputs"])
    assert options_from_data(["x.txt", "y.npy"], "numpy.dot", unset) == {"dtype": ["float32"] * 2, "shape": (20,)}
    assert options_from_data(["x.txt"], "numpy.sum", unset | {"n": 20}) == {"dtype": ["float64"]}


@pytest.mark.parametrize("digits", ["%g", "%.4f"])
def test_an_audit_does_not_blame_a_device_for_digits_that_were_not_printed(cli, digits):
    a, b = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    np.savez("ab.npz", a=a, b=b)
    fprev.reveal("numpy.matmul", n=4).save("s.json")
    claimed = a @ b

    def audit(digits):
        np.savetxt("c.csv", claimed, digits, ",")
        return cli("audit s.json ab.npz --output c.csv")

    assert audit("%.9g").status == 0
    assert (done := audit(digits)).status == 2 and "too few digits for float32" in done.err
    claimed[1, 2] = np.nextafter(claimed[1, 2], np.float32(9))
    assert (done := audit("%.9g")).status == 1 and "too few digits" not in done.err
    claimed[1, 2] += 1
    assert (done := audit(digits)).status == 1 and "may explain" in done.err
