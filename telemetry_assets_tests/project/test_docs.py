"""The manual is current, and what it shows works."""

import json
import re
import runpy
import shlex
import shutil
import subprocess

import pytest
import typer

from telemetry_assets.cli import COMMANDS, app
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import write

DOCS = support.CHECKOUT / "docs"
PAGES = [support.CHECKOUT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def steps(page, language):
    """Each `telemetry` command, which may span lines inside quotes, and each stretch of shell between them."""
    parts = re.split(
        r'^(telemetry (?:[^"\n]|"[^"]*")*)', "\n".join(blocks(page, language)), flags=re.MULTILINE
    )
    return [part for part in parts if part.strip()]


def commands(page, language):
    return [
        shlex.split(step, comments=True) for step in steps(page, language) if step.startswith("telemetry ")
    ]


def test_the_reference_pages_are_current():
    pages = runpy.run_path(str(DOCS / "generate.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == [], (
        "run make docs"
    )


def test_every_link_leads_somewhere_and_the_readme_lists_every_page_and_command():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in COMMANDS if f"`{name}" not in readme] == []


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "sh")], ids=lambda page: page.name)
@pytest.mark.slow
def test_every_command_shown_runs(page, tmp_path, home, call, monkeypatch):
    """A page's `sh` blocks run in order, and print what its `output` blocks show, however the lines wrap."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TELEMETRY_HOME", str(home.root))
    printed = ""
    for step in steps(page, "sh"):
        if not step.startswith("telemetry "):
            subprocess.run(["bash", "-ec", step], check=True)
            continue
        status, output, errors = call(*shlex.split(step, comments=True)[1:])
        assert status == (1 if step.endswith("# exits with 1") else 0), f"{step}: {errors}"
        assert "warning: analyses" not in errors
        printed += output + errors
    for shown in blocks(page, "output"):
        assert "".join(shown.split()) in "".join(printed.split()), f"{shown}\nis not in\n{printed}"
    if page.name == "python.md":
        notebook, project = ({} for _ in range(2))
        for code, names in zip(blocks(page, "python"), (notebook, project), strict=True):
            exec(code, names)
        assert notebook["hosts"].height > 3
        type(project["defs"]).validate_loadable(project["defs"])


def test_commands_that_need_a_server_or_your_data_are_well_formed():
    shown = [command[1:] for page in PAGES for command in commands(page, "console")]
    root, called = typer.main.get_command(app), set()
    for arguments in shown:
        context = root.make_context("telemetry", [*arguments])
        own = arguments[len(arguments) - len(context.args) - 1 :]
        name, command, rest = root.resolve_command(context, own)
        command.make_context(name, rest, parent=context)
        called.add(name)
    assert called >= {"pull", "ui"}


@pytest.mark.slow
def test_a_source_and_an_analysis_each_take_one_file_and_one_line(tmp_path):
    page = DOCS / "architecture.md"
    shutil.copytree(support.CHECKOUT / "telemetry_assets", tmp_path / "telemetry_assets")
    text = " ".join(page.read_text("utf-8").split())
    for path, code in zip(
        re.findall(r"as `(telemetry_assets/\S+)`:", text), blocks(page, "python"), strict=True
    ):
        write(tmp_path / path, code)
    for line, registry in re.findall(r"add the line `(\S+)` .*?`_MODULES` in `(\S+)`", text):
        write(
            tmp_path / registry,
            (tmp_path / registry).read_text().replace("_MODULES = (\n", f"_MODULES = (\n    {line}\n"),
        )
    log = write(
        tmp_path / "fans.csv", "stamp;rack;fan_rpm\n1750000000;7;4000\n1750000060;7;5200\n1750000000;8;3000\n"
    )

    def telemetry(*arguments):
        done = support.telemetry(tmp_path / "home", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "7 has the fastest fan, at 5,200 rpm." in telemetry("run", log)
    peaks = json.loads(telemetry("sql", "select entity, max from fan_peaks order by 1", "--format", "json"))
    assert peaks == [{"entity": "7", "max": 5200}, {"entity": "8", "max": 3000}]
