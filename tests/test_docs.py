"""The docs say what is true."""

import re
import shlex
from pathlib import Path

import pytest

from gpuboltz.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert (names["samples"].shape, names["features"].shape) == ((100, 12), (1000, 4))
    assert (names["filled"][:, :6] == names["rows"][:5, :6]).all()


@every_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@every_page
def test_commands_use_options_that_exist(page):
    lines = re.findall(r"^gpuboltz (\w+) (.*)$", page.read_text().replace("\\\n", ""), re.MULTILINE)
    for name, arguments in (line for line in lines if line[0] in main.commands):
        known = {
            flag for option in main.commands[name].params for flag in option.opts + option.secondary_opts
        }
        assert {word for word in shlex.split(arguments, comments=True) if word.startswith("--")} <= known
