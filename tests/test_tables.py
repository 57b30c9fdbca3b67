import csv
import io
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ipjax.tables import read_table

CLEAN = "weight,group\n4.17,ctrl\nNA,ctrl\n-5,trt\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
AWKWARD_LABELS = ["$a_1", "[red]", "<b>", "=1+1", "None", "01", "#1", "'a'", "a\\b", "Na"]


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return read_table("-", **options)


def write_workbook(path, **sheets):
    def cell_xml(reference, value):
        if value == "#DIV/0!":
            return f'<c r="{reference}" t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{reference}"><v>{value}</v></c>'

    listing = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
    root = f'<Relationship Id="root" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listing}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            cells = ["".join(cell_xml(f"{'ABC'[j]}{i}", v) for j, v in enumerate(row)) for i, row in enumerate(rows, 1)]
            body = "".join(f"<row>{row}</row>" for row in cells)
            archive.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
    return str(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        "\ufeff" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        "Growth, by group\n\n" + SEMICOLONS,
        "Growth\n" + CLEAN,
        "Growth,\n,\n" + CLEAN + ",\n,\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("NA", ""),
        CLEAN.replace("-", "−"),
        CLEAN.replace("4.17", '"4,17"'),
        CLEAN.replace("ctrl", ' "ctrl" '),
        CLEAN.replace("weight", "WEIGHT"),
    ],
)
def test_variants_read_like_the_clean_file(text):
    table = read(text)
    assert_array_equal(table.numbers("weight"), [4.17, np.nan, -5])
    assert_array_equal(table.numbers(None), [4.17, np.nan, -5])
    assert table.labels(" Group") == ["ctrl", "ctrl", "trt"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("y\n1.5\n2\n", {}, [1.5, 2]),
        ("1.5\n2", {}, [1.5, 2]),
        ("\ufeff1.5\n2", {}, [1.5, 2]),
        ("NA\n1.5\n2\n", {}, [np.nan, 1.5, 2]),
        ("y\nNA\n1,5\n2,25\n", {}, [np.nan, 1.5, 2.25]),
        ("2\n1,5\n", {}, [2, 1.5]),
        ('"mass, kg"\n1,5\n2\n', {}, [1.5, 2]),
        ("Growth, 2024\n\ny\n1,5\n2\n", {}, [1.5, 2]),
        ("2024 growth\n\ny\n1,5\n2\n", {}, [1.5, 2]),
        ("Growth\ny\n1.5\n2\n", {"header_line": 2}, [1.5, 2]),
        ("1,5\n2,5\n", {"decimal": ","}, [1.5, 2.5]),
        ("y\n1,234\n0,5\n", {}, [1.234, 0.5]),
        ("y\n1,234\n5\n", {"decimal": ","}, [1.234, 5]),
        ("y\n1,234\n5\n", {"decimal": "."}, [1234, 5]),
        ("y;g\n1.234,5;a\n5;b\n", {"decimal": ","}, [1234.5, 5]),
        ("a,1\nb,2\n", {"header_line": 0}, [1, 2]),
        ("g,2024\na,1\nb,2\n", {"header_line": 1}, [1, 2]),
        ("größe\n1\n2\n".encode("utf-16"), {"encoding": "utf-16"}, [1, 2]),
    ],
)
def test_only_numeric_column(text, options, expected):
    assert_array_equal(read(text, **options).numbers(None), expected)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        (" \n\n", None, "is empty"),
        ("a,b\n", "a", "no data"),
        (CLEAN, "height", "no column 'height'.*'weight', 'group'"),
        (CLEAN, "group", "line 2, column 'group': 'ctrl' is not a number"),
        ("a,a\n1,2\n", "a", "ambiguous"),
        ("ab,AB\n1,2\n", "Ab", "ambiguous"),
        (",y\n0,5\n1,6\n", None, "2 columns hold numbers"),
        ("id,y\n1,5\n2,six\n", None, "2 columns hold numbers.*'id', 'y'"),
        ("y\nabout 4\n5\n", None, "line 2.*'about 4' is not a number"),
        ("4 kg\n5\n6\n", None, "line 1.*'4 kg' is not a number"),
        ("y\n1\n\n1_0\n", None, "line 4.*not a number"),
        ("y\n1\n-Inf\n", None, "line 3.*infinite"),
        ("y\n1\n1e999\n", None, "line 3.*infinite"),
        ("y\n5\n1,234\n", None, "line 3.*'1,234' is ambiguous.*--decimal"),
        ("y;z\n1.234;0,5\n987;1\n", "y", "'1.234' is ambiguous"),
        ("y\n1,5\n2.5\n", None, "line 3.*decimal mark"),
        ("1,5\n2,5\n", None, "line 1.*--decimal ,"),
        ("a,1\nb,2\n", None, "line 1.*--header-line"),
        ("a,b\n1,2\n3\n4,5\n", "a", "line 3 has 1 field"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "a", "line 4 has 3 field"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "a", "line [23] "),
        ('a,b\n1,x\n2,"y\n3,z\n', "a", "line 3.*quotation marks"),
        ("g,y\na,1\nb,2\nTotal,3\n", "y", "line 4.*summary"),
        ("größe\n1\n".encode("cp1252"), None, "not utf-8.*--encoding"),
    ],
)
def test_faults_name_their_cause(text, column, message):
    with pytest.raises(ValueError, match=message):
        read(text).numbers(column)


def test_bad_paths_and_options(tmp_path):
    (tmp_path / "text.xlsx").write_text(CLEAN)
    for name, message in [("absent.csv", "No such file"), ("", "folder"), ("text.xlsx", "not a readable workbook")]:
        with pytest.raises(ValueError, match=message):
            read_table(str(tmp_path / name))
    for option, value in [("decimal", ";"), ("encoding", "none"), ("sheet", "a"), ("header_line", 99)]:
        with pytest.raises(ValueError, match=str(value)):
            read(CLEAN, **{option: value})


def test_labels_stay_as_typed():
    rows = "".join(f"{label},1\n" for label in [*AWKWARD_LABELS, "e\u0301", "NA", ""])
    table = read("Group,y\n" + rows)
    assert table.labels("group") == [*AWKWARD_LABELS, "\u00e9", None, None]
    assert (table.resolve("group"), table.columns) == ("Group", ["Group", "y"])
    assert read(CLEAN).resolve(None) == "weight"


def test_workbook(tmp_path):
    rows = [["Growth"], [], [None, "y", "g"], [None, 1.234, "=1+1"], [None, None, "01"], [None, 2, 1]]
    path = write_workbook(tmp_path / "one.XLSX", blank=[], data=rows)
    for decimal in (None, ".", ","):
        table = read_table(path, decimal=decimal)
        assert table.columns == ["y", "g"]
        assert_array_equal(table.numbers("y"), [1.234, np.nan, 2])
        assert table.labels("g") == ["=1+1", "01", "1"]

    path = write_workbook(tmp_path / "two.xlsx", first=rows, second=[[7], [8]])
    assert_array_equal(read_table(path, sheet="Second").numbers(None), [7, 8])
    for sheet in (None, "third"):
        with pytest.raises(ValueError, match="--sheet: 'first', 'second'"):
            read_table(path, sheet=sheet)


def test_workbook_errors_are_not_taken_for_missing_values(tmp_path):
    path = write_workbook(tmp_path / "error.xlsx", data=[["y"], [1], ["#DIV/0!"]])
    with pytest.raises(ValueError, match=r"line 3.*#DIV/0!"):
        read_table(path).numbers("y")


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.sampled_from([*AWKWARD_LABELS, "a,b", "a;b", "a|b", 'say "a"', "two\nlines"]),
        ),
        min_size=2,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "\ufeff", "Growth\n", "Growth\n\n"]),
)
def test_saved_tables_read_back_exactly(rows, separator, decimal, line_end, title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end)
    writer.writerows([("y", "g"), *((repr(value).replace(".", decimal), label) for value, label in rows)])
    table = read(title + text.getvalue(), decimal=decimal)
    assert_array_equal(table.numbers("y"), [value for value, _ in rows])
    assert table.labels("g") == [label for _, label in rows]
