import csv
import gzip
import io
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ipjax import columns
from ipjax.tables import delimited, read_table

CLEAN = "weight,group\n4.17,ctrl\nNA,ctrl\n-5,trt\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
Y = [4.9, -6.7, 8.1, 1.6, 6.5, 2.3]
COLUMN = "y\n" + "".join(f"{value}\n" for value in Y)
NUMBERED = "id,y\n" + "".join(f"{i},{value}\n" for i, value in enumerate(Y, 1))
NAMED = "id,y\n" + "".join(f"{name},{value}\n" for name, value in zip("abcdef", Y, strict=True))
AWKWARD_LABELS = ["$a_1", "[red]", "<b>", "=1+1", "None", "01", "#1", "'a'", "a\\b", "Na"]


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return read_table("-", **options)


def write_workbook(path, merged=(), settings="", **sheets):
    """A pair stands for a formula and its stored value."""

    def cell_xml(reference, value):
        if isinstance(value, tuple):
            return f'<c r="{reference}"><f>{value[0]}</f><v>{value[1]}</v></c>'
        if value == "#DIV/0!":
            return f'<c r="{reference}" t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{reference}"><v>{value}</v></c>'

    listing = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
    root = f'<Relationship Id="root" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
    merges = "<mergeCells>" + "".join(f'<mergeCell ref="{cells}"/>' for cells in merged) + "</mergeCells>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listing}</sheets>{settings}</workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            cells = ["".join(cell_xml(f"{'ABC'[j]}{i}", v) for j, v in enumerate(row)) for i, row in enumerate(rows, 1)]
            body = "".join(f"<row>{row}</row>" for row in cells)
            archive.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData>{merges}</worksheet>"
            )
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
        CLEAN.replace("weight", "Weight (kg)"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "    ").replace("\n", " \n  "),
        CLEAN.replace(",", "\t\t", 2).replace(",", "\t"),
        "Growth of three plants\n\n" + SEMICOLONS.replace(";", " "),
        "# " + CLEAN.replace(",", " "),
        '"weight" "group"\n"a" 4.17 "ctrl"\n"b" NA "ctrl"\n"c" -5 "trt"\n',
        '# Growth, in "kg\n#\n' + CLEAN.replace("NA,", "# a comment, or two\n#9.9,ctrl\nNA,") + "# the end",
        CLEAN + "Source: Dobson, 1983\n",
        CLEAN + "\nWeights are dry\nand were taken in June, by hand\n",
        CLEAN + "* one plant died,\n",
        "```csv\n" + CLEAN + "```\n",
        "Exported,2024-01-31\nRows,3\n\n" + CLEAN,
        CLEAN.replace("group\n", "group\nkg,\n"),
        CLEAN.replace("group\n", "group\n------,-----\n"),
        CLEAN.replace("4.17", "４．１７").replace("-5", "5-"),
        CLEAN.replace("NA,", "weight,group\nNA,"),
        SEMICOLONS.replace("weight", "weight, kg"),
        CLEAN.replace("4.17", "4.17%").replace("-5", "-5 %"),
        CLEAN.replace("4.17", "$4.17").replace("-5", "($5.00)"),
        CLEAN.replace("\n", "\r\n").replace(",", "\t").encode("utf-16"),
        ("Größe in €\n" + CLEAN).encode("cp1252"),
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
        ("größe\n1\n2\n".encode("utf-16"), {}, [1, 2]),
        ("вес\n1\n2\n".encode("cp1251"), {"encoding": "cp1251", "wanted": ["вес"]}, [1, 2]),
        ('y\n"1,234.5"\n5\n', {}, [1234.5, 5]),
        ("y\n1,234.5\n5\n", {}, [1234.5, 5]),
        ("1,234.5\n2,345.5\n", {"decimal": "."}, [1234.5, 2345.5]),
        ("y;g\n1.234,5;a\n5;b\n", {}, [1234.5, 5]),
        ("y\n1 234,5\n2 345,5\n", {}, [1234.5, 2345.5]),
        ('y\n"1,234,567"\n"1,234"\n', {}, [1234567, 1234]),
        ('y\n"$1,234"\n$5\n', {}, [1234, 5]),
        ("y;g\n1.234;a\n987,5;b\n", {}, [1234, 987.5]),
        ("g,y\na,6\nb,1\nc,2\nd,3\n", {}, [6, 1, 2, 3]),
        ("y\nn/a\n1.5\nn.a.\n2\n", {}, [np.nan, 1.5, np.nan, 2]),
        ("y\n15 %\n5 %\n", {}, [15, 5]),
        ("day,y\n2024-01-01,3\n2024-01-02,5\n", {}, [3, 5]),
        (COLUMN.replace("y", "2024"), {}, Y),
        (COLUMN.replace("y", "Sales\n\n2024"), {}, Y),
        (COLUMN.replace("y", '"7"'), {}, Y),
        (COLUMN.replace("y", "7"), {"wanted": ["7"]}, Y),
        (COLUMN.replace("y", "7"), {}, [7, *Y]),
        (COLUMN.replace("y", "y\n2024"), {}, [2024, *Y]),
        (COLUMN.replace("y", "2024 sales"), {}, Y),
        (COLUMN.replace("y", "body weight"), {}, Y),
        (COLUMN.replace("y", "weight, kg"), {}, Y),
        (COLUMN.replace("y", "weight, kg").replace(".", ","), {}, Y),
        (COLUMN.replace("y", "weight (dry, kg)").replace(".", ","), {}, Y),
        (COLUMN.replace("y", "weight, dry").replace(".", ","), {"decimal": ","}, Y),
        (COLUMN.replace("8.1", "8.1  # checked twice"), {}, Y),
        (COLUMN + "Mean,2.783\nSD,5.26\n", {}, Y),
        (COLUMN + "Source: Darwin (1876)\n", {}, Y),
        (COLUMN + "16.7\n", {"last_line": 7}, Y),
        (COLUMN + "16.7\n", {"last_line": 8}, [*Y, 16.7]),
        (COLUMN + "\n3.1\n", {}, [*Y, 3.1]),
        (NAMED + "SD,3.1\nSE,0.4\n", {}, [*Y, 3.1, 0.4]),
        (NAMED + "SD,3.1\nVan der Berg,1\n", {}, [*Y, 3.1, 1]),
        ("id\tremark\ty\na\t\t1\nb\tseen twice\t2\nc\t\t4\n", {}, [1, 2, 4]),
        ("day,g,y\n2024-01-01,Good,1\n2024-01-02,Poor,3\n2024-01-03,Average,2\n", {}, [1, 3, 2]),
        ("land,y\na,2024\nb,3\nc,7\n", {}, [2024, 3, 7]),
        ("Trial 2, 2024\n\nname y g\nEve 3 a\nDan 5 b\n", {}, [3, 5]),
        ("g,y\nScreen,1\nScreen,2\nPrinted on paper,4\nPrinted on paper,6\n", {}, [1, 2, 4, 6]),
        (NAMED + "Max,3.1\n", {}, [*Y, 3.1]),
        (NAMED + "\nUnited Arab Emirates,3.1\n", {}, [*Y, 3.1]),
        (NAMED + "Papua New Guinea,NA\n", {}, [*Y, np.nan]),
        (NAMED.replace("c,", "Source: tap water,"), {}, Y),
        (NAMED.replace("c,", "flat 4 # 2,"), {}, Y),
        (NAMED + "\nNotes\n1. measured twice\n2. one died\n", {}, Y),
        (NAMED + "\n6 rows\n", {}, Y),
        ("g,y\ny,1\nn,2\ny,3\nn,5\n", {"wanted": ["y"]}, [1, 2, 3, 5]),
        ("g\ty\n#\t1\n+\t2\n#\t4\n+\t7\n", {}, [1, 2, 4, 7]),
        ("g;y\na;4,90 kr\nb;-5,10 kr\n", {}, [4.9, -5.1]),
        ("g,y\nPartial,1\nPartial,2\nTotal,3\nTotal,5\n", {}, [1, 2, 3, 5]),
        ("g,y\nGood,1\nPoor,3\nAverage,2\nGood,4\nAverage,5\n", {}, [1, 3, 2, 4, 5]),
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
        ("g,y\na,1\nb,2\nTotal,4\n", "y", "line 4.*summary.*--last-line 3"),
        ("g,y\na,1\nb,7\nMax,7\n", "y", "line 4.*summary"),
        ("g,y\nPoor,5\nGood,2\nGood,2\nAverage,3\n", "y", "line 5.*summary"),
        (NAMED + "Mean,2.783\nCI low,-2.7\n", "y", "line 9.*summary"),
        (NAMED + "M,2.78\nSD,5.26\n", "y", "line 8.*summary"),
        (NAMED + "Mean,2.8\nSpread,5.3\n", "y", "line 8.*summary"),
        (NUMBERED + "Meðaltal,2.8\n", "y", "line 8.*summary"),
        (NUMBERED + "max,7.7\n", "y", "line 8.*summary"),
        (NAMED + "\nSD,3.3\n", "y", "line 9.*summary"),
        ("g,y,rate\na,15.1,20\nb,2.5,30\nc,4.5,55\nWorld,22.1,31.7\n", "y", "line 5.*summary"),
        ("g,y\nWorld,100\na,20\nb,30\nc,50\n", "y", "line 2.*summary.*delete it"),
        ("y;g\n1,5;a\n3.456;b\n", "y", "line 3.*'3.456' is ambiguous"),
        ("score, year\n4,2001\n7,2002\n3,2003\n", "score", "two columns, or one"),
        ("y\n1.234 €\n2.500 €\n980 €\n", None, "'1.234 €' is ambiguous"),
        (COLUMN + "16.7\n", None, "line 8.*summary"),
        (COLUMN + "2.783\n", None, "line 8.*summary"),
        (NUMBERED + "\n,3.1\n", "y", "line 9.*summary"),
        (NUMBERED + "7,seven\n", "y", "line 8.*not a number"),
        (NAMED + "g,seven\n", "y", "line 8.*not a number"),
        (COLUMN + "about 4\n", None, "line 8.*not a number"),
        (NUMBERED + "\nid,z\n1,3\n", "y", "line 9.*not a number"),
        ("year,y\n2001,4.9%\n2002,5%\n", None, "2 columns hold numbers"),
        ("id,y\n1,$4.90\n2,$5.00\n", None, "2 columns hold numbers"),
        ("id,y\n1,4.9 kg\n2,5 kg\n", None, "2 columns hold numbers"),
        ("year,y\n2001,approx 4\n2003,approx 5\n", None, "only 'year' holds numbers"),
        ("y\n5%\n0.2\n", None, "line 3.*not in %"),
        ("2024\n1980\n2410\n3100\n", None, "'2024', which may be the column's name.*--header-line 1"),
        (COLUMN.replace("y", "0"), None, "may be the column's name"),
        (COLUMN.replace("y", "700"), None, "may be the column's name"),
        ("weight, dry\n4,9\n6,7\n", None, "two columns, or one with decimal commas"),
        (b"%PDF-1.4\n1 0 obj\n", None, r"binary file \(a PDF"),
        (gzip.compress(CLEAN.encode(), mtime=0), None, "binary file .*gzip"),
        (np.random.default_rng(0).bytes(500), None, "binary file"),
        (np.arange(50.0).tobytes(), None, "binary file"),
        (b"PK\x03\x04" + bytes(30), None, "binary file"),
        (b"PAR1" + bytes(30), None, "Parquet"),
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


@pytest.mark.parametrize("name", ["y.dat", "y.txt"])
def test_space_separated_files(tmp_path, name):
    (tmp_path / name).write_text(NUMBERED.replace(",", "  "))
    assert_array_equal(read_table(str(tmp_path / name)).numbers("y"), Y)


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


@pytest.mark.parametrize("table", [NUMBERED, NAMED])
@pytest.mark.parametrize(
    "closing",
    [
        "Mean,2.783\nSD,5.26\n",
        "Totals,16.7\n",
        "TOTAL (n = 6):,16.70\n",
        "Total,16.7\nSource: Darwin, 1876\n",
        "Total,16.7\nMeasured by hand\n",
        "\n,16.7\n",
        ",16.7\n",
        ",\n,2.8\n,5.3\n",
        "\nn,6\nMin,-6.7\nMax,8.1\nMedian,3.6\n",
        "Exported on 3 May, 8.1\n",
        "Mittelwert,2.78\n",
        "END\n",
        "below the detection limit\n",
        "Toplam,16.7\nOrtalama,2.78\n",
        "Data from Darwin, 1876\n",
        "\nYhteensä,16.7\n",
        "Std. Dev.,5.26\n",
    ],
)
@pytest.mark.parametrize("marks", [",.", ";,", "\t."])
def test_closing_rows_are_left_out_and_named(table, closing, marks):
    with pytest.warns(UserWarning, match="left out.* line [89]"):
        assert_array_equal(
            read((table + closing).translate(str.maketrans(",.", marks)).replace("d, Dev,", "d Dev")).numbers("y"), Y
        )


@pytest.mark.parametrize(
    "text",
    [
        COLUMN + "\n16.7\n",
        COLUMN + "\n2.783\n",
        NUMBERED + "Mean,2.783\nCI low,-2.7\nCI high,8.3\n",
        NAMED.replace("y\n", "y\nTotal,16.7\n"),
        NAMED.replace("y\n", "y\nWorld,16.7\n"),
        NUMBERED.replace("y\n", "y\n,16.7\n"),
        NAMED.replace("\n", ",3.5\n").replace("y,3.5\n", "y,rate\nWorld,16.7,9.9\n"),
        NAMED.replace("\n", ",3.5\n").replace("y,3.5\n", "y,rate\nTotal,16.7,9.9\n"),
        NUMBERED + "count,6\nmean,2.783\nstd,5.258\nmin,-6.7\n25%,1.775\n50%,3.6\n75%,6.1\nmax,8.1\n",
        "g,y\na,4.9\na,-6.7\na,8.1\n,6.3\n\nb,1.6\nb,6.5\nb,2.3\n,10.4\n",
        "g,y\na,4.9\na,-6.7\na,8.1\nMean,2.1\nn,3\nb,1.6\nb,6.5\nb,2.3\nMean,3.47\nn,3\n",
        "g,y\na,4.9\na,-6.7\na,8.1\na total,6.3\nb,1.6\nb,6.5\nb,2.3\nb total,10.4\nGrand total,16.7\n",
        "g,y\na,4.9\na,-6.7\na,8.1\nMean,2.1\n\nb,1.6\nb,6.5\nb,2.3\nMean,3.47\n",
    ],
)
def test_other_summaries_are_left_out(text):
    with pytest.warns(UserWarning, match="left out"):
        assert_array_equal(read(text).numbers("y"), Y)


@pytest.mark.parametrize(
    "header", ["id,2023,2024", "Sales\n\nid,2023,2024", "2022,2023,2024", "id,0,2023", "id,2023,2021"]
)
def test_numbers_as_names(header):
    text = header + "\n" + "".join(f"{i},{value},{value}\n" for i, value in enumerate(Y))
    assert_array_equal(read(text, wanted=["2023"]).numbers("2023"), Y)


def test_two_columns_of_whole_numbers_are_not_decimal_commas():
    for text in "id, kg\n1,70\n2,65\n3,80\n", "id,kg\n1,70\n2,65\n3,80\n", "age, kg\n31, 70\n25, 65\n40, 80\n":
        assert_array_equal(read(text).numbers("kg"), [70, 65, 80])


def test_a_rare_spelling_of_a_label_is_refused_but_genotypes_differ():
    with pytest.raises(ValueError, match="line 3, column 'g': 'Ctrl' looks like a slip for 'ctrl'"):
        read("g,y\nctrl,1\nCtrl,2\nctrl,3\nctrl,5\n").labels("g")
    assert read("g,y\nAa,1\naa,2\nAa,3\nAa,5\n").labels("g") == ["Aa", "aa", "Aa", "Aa"]


def test_other_columns_settle_the_decimal_mark(tmp_path):
    rows = [["y", "z"], ["1.234", "1.613,16"], [987, 0.125]]
    table = read_table(write_workbook(tmp_path / "typed.xlsx", data=rows))
    assert (table.numbers("y").tolist(), table.numbers("z").tolist()) == ([1234, 987], [1613.16, 0.125])
    assert_array_equal(read('y,z\n"1,234",0.5\n987,1\n').numbers("y"), [1234, 987])
    assert_array_equal(read("y;z\n1,234;0,5\n987;1\n").numbers("y"), [1.234, 987])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_as_excel_saves_them(encoding):
    table = read("Größe;Ort\r\n1,5;Café €\r\n2;Zoë\r\n".encode(encoding))
    assert (table.columns, table.labels("ort")) == (["Größe", "Ort"], ["Café €", "Zoë"])


def test_a_files_columns_mean_what_a_frames_do():
    table = read("day,share,dose,arm\n2024-01-03,15%,1,a\n2024-01-01,NA,3+,None\n2024-01-02,5%,9,\n")
    day, share, arm = (columns.interpret(table.column(name), name) for name in ("day", "share", "arm"))
    assert (day.values.tolist(), day.unit, share.unit) == ([2, 0, 1], "days since 2024-01-01", "%")
    assert (list(arm.values.categories), arm.values.codes.tolist()) == (["None", "a"], [1, 0, -1])
    assert list(columns.as_labels(table.column("dose"), "dose").values) == ["1", "3+", "9"]
    with pytest.raises(ValueError, match=r"line 3, column 'dose': '3\+' is not a number"):
        columns.interpret(table.column("dose"), "dose")


def test_merged_labels_cover_their_rows(tmp_path):
    rows = [["g", "y"], *([label, value] for label, value in zip(["a", None, None, 2, None, None], Y, strict=True))]
    table = read_table(write_workbook(tmp_path / "merged.xlsx", merged=["A2:A4", "A5:A7"], data=rows))
    assert table.labels("g") == ["a"] * 3 + ["2"] * 3
    with pytest.raises(ValueError, match="merged"):
        table.numbers("g")
    with pytest.raises(ValueError, match="only in the first row of each block"):
        read_table(write_workbook(tmp_path / "unmerged.xlsx", data=rows)).labels("g")


@pytest.mark.parametrize("total", [("SUM(A2:A7)", 16.7), ("SUM(A2:A7)", ""), ("MEDIAN($A$2:$A$7)", 3.6)])
@pytest.mark.parametrize("gap", [[], [[]]])
def test_a_formula_over_its_own_column_is_a_summary(tmp_path, total, gap):
    rows = [["y"], [("2*2.45", 4.9)], *([value] for value in Y[1:]), *gap, [total]]
    with pytest.warns(UserWarning, match="left out"):
        assert_array_equal(read_table(write_workbook(tmp_path / "sum.xlsx", data=rows)).numbers(), Y)


@pytest.mark.parametrize(("stored", "settings"), [("", ""), (0, '<calcPr fullCalcOnLoad="1"/>')])
def test_formulas_that_were_never_calculated_are_refused(tmp_path, stored, settings):
    rows = [["x", "y"], [1, 5], [2, ("A3*2", stored)], [4, 7]]
    table = read_table(write_workbook(tmp_path / "new.xlsx", settings=settings, data=rows))
    assert_array_equal(table.numbers("x"), [1, 2, 4])
    with pytest.raises(ValueError, match="line 3, column 'y' is a formula with no stored value"):
        table.numbers("y")


def test_an_ods_file(tmp_path):
    cells = "".join(
        f'<table:table-row><table:table-cell office:value-type="float" office:value="{value}"/></table:table-row>'
        for value in Y
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<a><table:table table:name="data">{cells}</table:table></a>')
    assert_array_equal(read_table(str(tmp_path / "book.ods")).numbers(), Y)


def test_a_workbooks_cues_find_the_header_and_the_sheet(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", notes=[["About"]], data=[["7"], *([value] for value in Y)])
    assert_array_equal(read_table(path).numbers("7"), Y)
    path = write_workbook(tmp_path / "book.xlsx", first=[["x"], [1]], second=[["y"], [2], [3]])
    assert_array_equal(read_table(path, wanted=["Y"]).numbers(), [2, 3])


@pytest.mark.parametrize("suffix", ["dta", "sav", "parquet"])
def test_files_of_statistical_packages(tmp_path, suffix):
    frame = pd.DataFrame({"y": [*Y, np.nan], "arm": [1, 1, 1, 2, 2, 2, 2], "scale": [1, 2, 3, 1, 2, 3, 3]})
    path, labels = tmp_path / f"table.{suffix}", {"arm": {1: "old", 2: "new"}, "scale": {1: "never", 3: "always"}}
    if suffix == "dta":
        frame.to_stata(path, write_index=False, value_labels=labels)
    elif suffix == "sav":
        pytest.importorskip("pyreadstat").write_sav(frame, path, variable_value_labels=labels)
    else:
        pytest.importorskip("pyarrow")
        frame.assign(arm=frame.arm.map(labels["arm"])).to_parquet(path)
    for table in read_table(str(path)), read(path.read_bytes()) if suffix != "dta" else read_table(str(path)):
        assert_array_equal(table.numbers("Y"), [*Y, np.nan])
        assert table.labels("arm") == ["old"] * 3 + ["new"] * 4
        assert [table.column(name).meaning().kind for name in ("arm", "scale")] == ["labels", "numbers"]


def long_file(middle="", end="", marks=",."):
    values = np.random.default_rng(0).normal(5, 2, 600).round(2)
    lines = [f"{i},{value},{'ab'[i % 2]}\n" for i, value in enumerate(values)]
    text = "Title\n\nid,y,g\n" + "".join(lines[:300]) + middle + "".join(lines[300:]) + end.format(values.sum())
    return text.translate(str.maketrans(",.", marks))


def outcome(text):
    try:
        table = read(text)
        return str(table.numbers("y").tolist()), table.labels("g")
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("marks", [",.", ";,", " ."])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"end": "Total,{:.2f},NA\nSource: none\n"},
        {"end": '\n"",{:.2f},""\n'},
        *(
            {"middle": line}
            for line in (
                "\n# a comment\n",
                "id,y,g\n",
                "9,NA,NA\n",
                '9,"1.5","two\nlines"\n',
                "9,−1.5,01\n",
                "9,0.00000000000000000001234,a\n",
                "9,oops,a\n",
                "Source: Darwin,1876,London\n",
                "9,1.5,Total\n",
                "Total,1.5,a\n",
                "9,True,a\n",
                "9,inf,a\n",
                "\n9,5%,a\n",
                "9,1\n",
                "9,1,a,b\n",
                '9,1,"a\n',
            )
        ),
    ],
)
def test_a_long_file_is_read_as_a_short_one_is(monkeypatch, marks, change):
    text = long_file(**change, marks=marks)
    expected = outcome(text)
    monkeypatch.setattr(delimited, "_LONG", 4000)
    found = outcome(text)
    if "in one unit" in expected:  # which any bare number may be named for
        assert "as '5%' is" in found
    else:
        assert found == expected or ("quotation marks" in found and found[:8] == expected[:8])
    assert "end" not in change or found == outcome(long_file(marks=marks))


@pytest.mark.parametrize("label", ["a", '"two\nlines"'])
@pytest.mark.parametrize("summary", ["Total,{sum:.2f}", "Mean,{mean:.4f}\nSD,{sd:.4f}", "b total,{all:.2f}"])
@pytest.mark.parametrize("blocks", [(300,), (250, 400, 700)])
def test_summaries_in_the_middle_of_a_long_file(monkeypatch, label, summary, blocks):
    monkeypatch.setattr(delimited, "_LONG", 4000)
    values = np.random.default_rng(0).normal(5, 2, 700).round(2)
    lines = [f"{label if i == 260 else 'ab'[i % 2]},{value}\n" for i, value in enumerate(values)]
    for end, block in zip(blocks, np.split(values, blocks), strict=False):
        lines[end - 1] += summary.format(sum=block.sum(), mean=block.mean(), sd=block.std(), all=values.sum()) + "\n"
    lines[330] += "Source: Darwin, 1876\n"
    with pytest.warns(UserWarning, match="left out"):
        assert_array_equal(read("g,y\n" + "".join(lines)).numbers("y"), values)


@pytest.mark.parametrize("place", [0, 3])
def test_a_grand_total_under_any_name(place):
    rows = ["Chad,17.7", "Fiji,0.9", "Peru,34.0", "Togo,8.8", "Yemen,33.7"]
    rows.insert(place, "World,95.1")
    with pytest.warns(UserWarning, match="left out.*World"):
        assert_array_equal(read("land,y\n" + "\n".join(rows)).numbers("y"), [17.7, 0.9, 34, 8.8, 33.7])


def test_typed_numbers_with_both_decimal_marks(tmp_path):
    path = write_workbook(tmp_path / "typed.xlsx", data=[["y"], ["1,5"], ["3.456"], [2.25]])
    with pytest.raises(ValueError, match=r"line 3.*'3.456' is ambiguous.*one mark"):
        read_table(path).numbers("y")
    assert_array_equal(read_table(path, decimal=",").numbers("y"), [1.5, 3456, 2.25])


def test_every_column_of_a_long_wide_file():
    values = np.random.default_rng(0).normal(size=(25_000, 6)).round(5)
    labels = {"g": ["1", "2"] * 12_500, "h": ["01", "1"] * 12_500}
    table = read(pd.DataFrame(values, columns=list("abcdef")).assign(**labels).to_csv(index=False))
    assert {name: table.labels(name) for name in labels} == labels
    assert_array_equal(np.transpose([table.numbers(name) for name in "fedcba"]), values[:, ::-1])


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


@pytest.mark.parametrize(
    "text",
    [
        NUMBERED.replace("6,2.3", "more than five,2.3"),
        NUMBERED.replace("id", "#").replace(",", "\t"),
        "remark,g,y\n,a,4.9\nNote: late,a,-6.7\n,a,8.1\n,b,1.6\n,b,6.5\nNote: wet,b,2.3\n",
        "g,y,,\na,4.9,,\na,-6.7,,\nb,8.1,,\nb,1.6,,\nc,6.5,Mean,2.783\nc,2.3,SD,5.26\n",
    ],
)
def test_observations_that_look_like_notes_are_kept(text):
    assert_array_equal(read(text).numbers("y"), Y)


def test_a_short_column_s_formula_leaves_its_row(tmp_path):
    short = [1, 2, 6, None, ("AVERAGE(B2:B4)", 3), None]
    path = write_workbook(tmp_path / "ragged.xlsx", data=[["a", "b"], *zip(Y, short, strict=True)])
    with pytest.warns(UserWarning, match="line 6"):
        table = read_table(path)
    assert_array_equal(table.numbers("a"), Y)
    assert_array_equal(table.numbers("b"), [1, 2, 6, np.nan, np.nan, np.nan])


def test_repeated_value_labels_spoil_only_their_column(tmp_path):
    frame = pd.DataFrame({"y": Y, "g": pd.Categorical(list("aabbcc")), "k": [1, 2, 3] * 2})
    frame.to_stata(tmp_path / "survey.dta", value_labels={"k": {1: "low", 2: "low", 3: "high"}})
    table = read_table(str(tmp_path / "survey.dta"))
    assert table.labels("g") == list("aabbcc")
    assert_array_equal(table.column("y").meaning().values, Y)


@pytest.mark.parametrize(
    "blocks",
    [
        {"1": [4, 6, 4], "2": [5, 6, 6], "4 or more": [6, 4, 6]},
        {"a": [101.23, 100.16, 100.72], "b": [99.57, 100.26, 100.68], "c": [100.44, 98.94, 98.87]},
        {"Good": [99, 102], "Average": [101, 101], "Poor": [100, 101]},
        {"Partial": [2, -1], "Total": [2, 0]},
    ],
)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_groups_in_blocks_are_kept_whatever_their_values(blocks, gap):
    text = "g,y\n" + gap.join("".join(f"{label},{value}\n" for value in block) for label, block in blocks.items())
    assert_array_equal(read(text).numbers("y"), np.concatenate(list(blocks.values())))


def test_a_group_called_mean_is_kept_where_its_values_are_like_the_rest():
    values = [103, 100, 100, 99, 100, 99, 100, 100, 100]
    text = "y,g\n" + "".join(f"{y},{g}\n" for y, g in zip(values, ["low", "mean", "high"] * 3, strict=True))
    assert_array_equal(read(text).numbers("y"), values)
