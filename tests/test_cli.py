import io
import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ipjax
from ipjax import cli
from ipjax.cli import arguments, commands
from ipjax.cli.command import formula_data
from ipjax.tables import read_table

DATA = Path(__file__).parents[1] / "data"
X = np.array([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8])
ONE = "y\n" + "\n".join(map(str, X))
LONG = "g,y\n" + "\n".join(f"{label},{value}" for label, value in zip("abababab", X, strict=True))
slow = pytest.mark.slow


@pytest.fixture
def run(capsys, monkeypatch):
    """The exit status, standard output and standard error of a command line, in the folder of the data sets."""
    monkeypatch.chdir(DATA)

    def run(line, table=ONE):
        content = table.encode() if isinstance(table, str) else table
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        return cli.main(shlex.split(line)), *capsys.readouterr()

    return run


@pytest.fixture
def fields(run):
    def fields(line, table=ONE):
        status, out, err = run(line + " --json", table)
        assert (status, err) == (0, "")
        return json.loads(out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    return fields


def test_closing_rows_leave_the_bayes_factor_as_it_is(run):
    status, out, err = run("ttest - --json", "id,y\na,4.9\nb,-6.7\nc,8.1\nd,1.6\ne,6.5\nf,2.3\nMean,2.783\nSD,5.26\n")
    found = json.loads(out)
    assert (status, found["n"]) == (0, 6) and "left out" in err
    assert abs(found["log_bf10"] - np.log(0.549)) <= 4 * np.hypot(found["se"], 0.002)


def test_text_names_the_column_and_then_prints_the_result(run):
    status, out, err = run("ttest darwin.csv --column Y")
    assert (status, err) == (0, "")
    assert out.split("\n")[0].split() == ["Column", "y"]
    assert out.split("\n", 1)[1] == f"{ipjax.ttest(pd.read_csv('darwin.csv').y)}\n"


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (
            "lm cement.csv --null 'y ~ x1' --alternative 'y ~ .' --weights x3 --b 90",
            lambda t: ipjax.lm("y ~ x1", "y ~ .", t, weights="x3", constraint=ipjax.Ball(90.0)),
        ),
        (
            "correlation airquality.csv --column ozone --column Temp",
            lambda t: ipjax.correlation("Ozone", "Temp", data=t),
        ),
        ("ttest darwin.csv --mu -1e-3", lambda t: ipjax.ttest(t.y, mu=-1e-3)),
        (
            "ttest darwin.csv --b 200 --center -.5e1 --seed 7 --target-se 0.01",
            lambda t: ipjax.ttest(t.y, constraint=ipjax.Box(200, -5), key=7, target_se=0.01),
        ),
        (
            "ttest darwin.csv --shape ball",
            lambda t: ipjax.ttest(t.y, constraint=ipjax.Ball(ipjax.ttest(t.y).constraint.b)),
        ),
        ("ttest darwin.csv --shape ball --b 200", lambda t: ipjax.ttest(t.y, constraint=ipjax.Ball(200))),
        ("ttest toothgrowth.csv --column len --by supp", lambda t: ipjax.ttest(t.len, by=t.supp)),
        ("ttest cement.csv --column x4 --column x2", lambda t: ipjax.ttest(t.x4, t.x2)),
        ("ttest cement.csv --column x4 --column x2 --paired", lambda t: ipjax.ttest(t.x4, t.x2, paired=True)),
        (
            "ttest airquality.csv --column ozone --by month --order 8 5",
            lambda t: ipjax.ttest(t.Ozone, by=t.Month, order=[8, 5]),
        ),
        (
            "ttest sleep.csv --column extra --by drug --paired --subject id --order 2 1 --alternative greater",
            lambda t: ipjax.ttest(t.extra, by=t.drug, paired=True, subject=t.id, order=[2, 1], alternative="greater"),
        ),
        ("anova plantgrowth.csv --column weight --by group", lambda t: ipjax.anova(t.weight, by=t.group)),
        ("anova cement.csv --column x1 --column x3 --column x4", lambda t: ipjax.anova("x1", "x3", "x4", data=t)),
        (
            "families darwin.csv --null normal --alternative laplace",
            lambda t: ipjax.compare_families(t.y, "normal", "Laplace"),
        ),
        pytest.param("variance darwin.csv --sigma0 30", lambda t: ipjax.variance_test(t.y, 30), marks=slow),
        pytest.param("cauchy newcomb.csv --theta0 33.02", lambda t: ipjax.cauchy_test(t.time, 33.02), marks=slow),
        pytest.param(
            "exponential aircondit.csv --theta0 100", lambda t: ipjax.exponential_test(t.hours, 100), marks=slow
        ),
    ],
)
def test_the_shell_gives_what_python_gives(fields, line, call):
    found, expected = fields(line), call(pd.read_csv(line.split()[1])).to_dict()
    for name in "log_bf10", "se", "n", "dropped", "null", "alternative", "constraint", "groups", "effects", "key":
        assert found[name] == expected[name]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("\ufeffTrial 1;\r\n\r\nid; Y \r\n" + "".join(f"a; {v}\r\n".replace(".", ",") for v in X) + "b;NA\r\n", ""),
        ("id\ty\n" + "".join(f"a\t{value}\n" for value in X), "--column Y"),
        (ONE.replace("y", "Größe").encode("cp1252"), "--column größe"),
        (ONE.replace("y", "2024"), ""),
        ("id,2023,2024\n" + "".join(f"{i},{value}%,1\n" for i, value in enumerate(X)), "--column 2023"),
        (ONE + "\n99\n", "--last-line 9"),
        (ONE.removeprefix("y\n").replace(".", ","), "--decimal ,"),
    ],
)
def test_tables_as_people_save_them(fields, table, options):
    assert fields(f"ttest - {options}", table)["log_bf10"] == ipjax.ttest(X).log_bf10


def test_a_summary_row_is_left_out_with_a_warning(run):
    status, out, err = run("ttest - --by g --json", LONG + f"\nTotal,{X.sum():.1f}\n")
    assert (status, json.loads(out)["n"]) == (0, 8)
    assert err.startswith("ipjax: warning: left out") and "line 10 (Total, 8.2)" in err


def test_numeric_labels_are_not_taken_for_the_values(fields):
    assert fields("ttest - --by g", LONG.replace("a,", "1,").replace("b,", "2,"))["columns"] == ["y"]


def test_a_formula_finds_its_columns_in_any_letter_case():
    data, used = formula_data(read_table(str(DATA / "airquality.csv")), ["ozone ~ log(wind) + C(Month)"])
    assert (list(data), used) == (["ozone", "wind", "Month"], {"columns": ["Ozone", "Wind", "Month"]})


def test_a_sweep_is_the_same_after_shifting_the_data_and_the_null(fields, run):
    plain = fields("ttest - --sweep 3 300 5")["sweep"]
    shifted = fields("ttest - --mu 100 --sweep 3 300 5", "y\n" + "\n".join(map(str, X + 100)))["sweep"]
    assert_allclose(plain["b"], np.geomspace(3, 300, 5))
    for name in "log_bf10", "dlog_bf10_dlog_b", "dlog_bf10_db", "derivative_se":
        assert_allclose(shifted[name], plain[name], atol=1e-4)
    last_row = run("ttest - --sweep 3 300 5")[1].splitlines()[-1].split()
    assert (last_row[0], last_row[2]) == ("300", f"{plain['log_bf10'][-1]:.4f}")


def test_json_is_valid_when_the_factor_overflows(fields):
    found = fields("ttest -", "y\n" + "\n".join(map(str, np.tile(X, 500))))
    assert found["bf10"] is None and found["log_bf10"] > 1000


def test_a_warning_is_one_plain_line_beside_clean_json(run):
    status, out, err = run("ttest - --b 2 --json")
    assert status == 0 and json.loads(out)["b"] == 2
    assert err == "ipjax: warning: the box leaves out observations; b = 2.2 would hold them\n"


@pytest.mark.parametrize(
    ("line", "table", "cause"),
    [
        ("ttest -", "y\n1\n", "two observations"),
        ("ttest -", "y\n" + "0.1\n" * 6, "constant"),
        ("ttest -", "y\n1\ninf\n3\n", "infinite"),
        ("ttest -", "y\n1\ntwo\n3\n", "line 3, column 'y': 'two'"),
        ("ttest -", 'y\n4.17\n"1.205,18"\n3\n', "line 3, column 'y': '1.205,18' does not fit"),
        ("ttest -", "y\n1\n2\0\n", "line 3 holds a NUL"),
        ("ttest -", "", "empty"),
        ("ttest absent.csv", "", "No such file"),
        ("ttest - --column z", ONE, "no column 'z'"),
        ("ttest sleep.csv", "", "name the one to use"),
        ("ttest - --column y --column Y", ONE, "twice"),
        ("ttest - --by y", ONE, "different columns"),
        ("ttest - --paired", ONE, "--column twice"),
        ("ttest - --by g --paired", LONG, "--subject"),
        ("ttest - --by g --order a c", LONG, "among a, b"),
        ("ttest - --sheet first", ONE, "not a workbook"),
        ("cauchy cement.csv --column x1 --column x2", "", "at most 1"),
        ("anova -", ONE, "two groups"),
        ("anova - --by g", "g,y\na,1\na,2\n", "two groups"),
        ("anova - --by g", "g,y\na,1\nb,2\nc,3\nd,4\n", "two observations"),
        # With no table to read, these show that the arguments are checked first.
        ("", "", "TEST"),
        ("ttest - --b 0", "", "half-width b must be positive"),
        ("ttest - --b -1e3", "", "half-width b must be positive"),
        ("lm - --null y~1 --alternative y~x --b 3 --center 1", "", "takes no --center"),
        ("anova - --by a --by b", "", "ipjax lm"),
        ("ttest - --last-line 0", "", "--last-line"),
        ("ttest - --mu zero", "", "--mu"),
        ("ttest - --shape ball --unequal-var", "", "no --shape ball"),
        ("ttest - --center 1", "", "needs --b"),
        ("ttest - --target-se 0", "", "target_se"),
        ("ttest - --order a b", "", "--by"),
        ("ttest - --sweep 5", "", "LOW HIGH"),
        ("ttest - --sweep 5 2", "", "LOW below HIGH"),
        ("ttest - --sweep 2 5 2.5", "", "whole number"),
        ("ttest - --plot figure.csv", "", "must end in"),
        ("ttest - --plot absent/figure.png", "", "no folder"),
        ("variance -", "", "--sigma0"),
        ("exponential - --theta0 1 --sweep", "", "needs --b"),
        ("families - --null normal --alternative t4 --b 5", "", "--floor"),
    ],
)
def test_a_fault_is_one_line_that_names_the_cause(run, line, table, cause):
    status, out, err = run(line, table)
    assert status in (1, 2) and out == ""
    assert err.startswith("ipjax: error: ") and err.count("\n") == 1 and cause in err


def test_the_input_is_never_overwritten(run, tmp_path):
    (tmp_path / "table.csv").write_text(ONE)
    (tmp_path / "link.png").symlink_to(tmp_path / "table.csv")
    status, _, err = run(f"ttest '{tmp_path}/table.csv' --plot '{tmp_path}/link.png'")
    assert status == 1 and "overwrite" in err and (tmp_path / "table.csv").read_text() == ONE


@pytest.mark.parametrize("sweep", ["", "--sweep 3 300 5"])
def test_the_plot_is_saved(run, tmp_path, sweep):
    assert run(f"ttest - --plot '{tmp_path}/x.svg' {sweep}")[::2] == (0, "")
    picture = (tmp_path / "x.svg").read_text()
    assert "integral prior" in picture and "number of observations" in picture and "half-width b" in picture
    assert ("d log BF10" in picture) == bool(sweep)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_the_result_survives_a_failed_plot(run, tmp_path, monkeypatch):
    monkeypatch.setattr(cli.output, "save_plot", raising(OSError("disk full")))
    status, out, err = run(f"ttest - --json --plot '{tmp_path}/x.png'")
    assert status == 1 and json.loads(out)["n"] == 8 and "not saved" in err and "disk full" in err


def test_ctrl_c(run, monkeypatch):
    monkeypatch.setattr(cli, "read_table", raising(KeyboardInterrupt()))
    assert run("ttest -") == (130, "", "ipjax: error: interrupted\n")


def test_a_closed_pipe_is_quiet(run, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert run("ttest -") == (141, "", "")


def test_an_ascii_terminal(run, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        assert run("ttest -", ONE.replace("y", "Größe"))[0] == 0
    assert rb"Gr\xf6\xdfe" in terminal.buffer.getvalue()


@pytest.mark.parametrize("label", ["$a_1", "[red]", "<b>", "=1+1", "_x"])
def test_labels_appear_as_typed(run, label):
    assert f"the mean of {label} minus that of b" in run("ttest - --by g", LONG.replace("a,", f"{label},"))[1]


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_help_has_examples_that_parse(capsys, name):
    with pytest.raises(SystemExit, match="0"):
        cli.main([name, "--help"])
    text = capsys.readouterr().out
    examples = text.split("examples:\n")[1].splitlines()
    assert text.isascii() and examples
    for example in examples:
        assert arguments.parse(shlex.split(example)[1:]).command is commands.COMMANDS[name]


def test_the_cache_is_in_the_users_folder_unless_they_chose_one(run, monkeypatch, tmp_path):
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run("ttest -", "y\n1\n")
    assert settings == {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    run("ttest -", "y\n1\n")
    assert settings == {"jax_compilation_cache_dir": str(tmp_path / "ipjax")}


@pytest.mark.slow
def test_as_a_program_with_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "file")
    command = [sys.executable, "-X", "importtime", "-m", "ipjax", "ttest", "-", "--json"]
    done = subprocess.run(command, input=ONE, capture_output=True, text=True, env=environment, check=True)
    assert json.loads(done.stdout)["log_bf10"] == pytest.approx(ipjax.ttest(X).log_bf10, abs=1e-4)
    lines = done.stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines)
    assert not {"pandas", "matplotlib"} & {line.split()[-1] for line in lines}


def test_a_truncated_cache_entry_is_written_anew(tmp_path):
    script = "import jax; from ipjax import cli; cli._run = lambda _: (cli.compilation_cache.enable(), {}, 0)[-1]; "
    script = script.format("jax.jit(lambda x: x + 1)(1)") + "cli.program()"
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def run():
        done = subprocess.run([sys.executable, "-c", script, "ttest", "-"], capture_output=True, env=environment)
        assert (done.returncode, done.stderr) == (0, b"")

    run()
    (entry,) = (tmp_path / "ipjax").glob("*lambda*-cache")
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    run()
    assert entry.stat().st_size > 0.9 * len(whole)


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    declared = tomllib.loads((DATA.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert capsys.readouterr().out.split() == ["ipjax", ipjax.__version__] == ["ipjax", declared]
