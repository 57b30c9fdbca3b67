"""Every example in the README and the manual runs, in order, page by page."""

import pathlib
import re
import shlex

import matplotlib
import pytest

from ipjax.cli import main

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These compile many programs.
SLOW_PAGES = {"README.md", "own-models.md", "linear-models.md", "jax.md", "constraints.md", "covariates.md"}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def command_arguments(block):
    for line in block.splitlines():
        if match := re.match(r"\$ (?:ipjax|scripts/run) (.*)", line):
            yield shlex.split(match[1], comments=True)


@pytest.mark.filterwarnings("error::ipjax.UnreliableWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if BLOCK.search(page.read_text("utf-8"))
    ],
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("Agg")
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        for arguments in command_arguments(block) if language == "console" else ():
            assert not main(arguments)
    assert "UNRELIABLE" not in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
