"""The docs' examples run and their links resolve. As a script, writes the command reference."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import pytest

from knncli.cli.app import knn as root
from knncli.io.registry import REGISTRY
from knncli.options import Section

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
PREFACE = """# Commands

`knn COMMAND -h` shows a command's everyday options, and `--help` all of them. This page is made from the same texts.
Each command lists its own options, and then the [shared ones](#shared-options) that it takes.

For completion of commands, data sets and metrics in bash, add `eval "$(_KNN_COMPLETE=bash_source knn)"` to `~/.bashrc`.
`zsh_source` and `fish_source` serve those shells.
"""


def contexts(command=root, parent=None):
    context = click.Context(command, parent, command.name, **command.context_settings)
    yield context
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from contexts(command.get_command(context, name), context)


def flags_of(context):
    """Each flag's usage and help, with its section."""
    declared = getattr(context.command, "declared", {})
    return {
        record: declared[param.name].section if declared else None
        for param in context.command.params
        if (record := param.get_help_record(context))
    }


def as_table(records):
    rows = [f"| `{usage}` | {' '.join(text.split())} |" for usage, text in records]
    rows = [re.sub(r"(?<=\S)\|(?=\S)", r"\\|", row) for row in rows]
    return "\n".join(["| Option | Does |", "|---|---|", *rows])


def which_of(shared, own):
    """Name the shared options of a section that a command takes, or those that it does not."""
    taken, left = (
        ", ".join(
            f"`{usage.split()[0]}`" for usage, text in shared if ((usage, text) in own) == has
        )
        for has in (True, False)
    )
    return taken if len(taken) <= len(left) else f"all but {left}" if left else "all"


def reference():
    """Describe each option once: under its command, or among the shared ones if many have it."""
    commands = [each for each in contexts() if not isinstance(each.command, click.Group)]
    uses = Counter(pair for each in commands for pair in flags_of(each).items() if pair[1])
    shared = {s: [r for (r, at), n in uses.items() if n > 2 and at == s] for s in Section}
    parts = [PREFACE.strip()]
    for context in commands:
        *about, example = inspect.cleandoc(context.command.help).split("\n\n")
        flags = flags_of(context)
        parts += [f"## {context.command_path}", " ".join(" ".join(about).split())]
        parts.append(f"```shell\n{example.splitlines()[-1].strip()}\n```")
        if own := [record for record, at in flags.items() if record not in shared.get(at, ())]:
            parts.append(as_table(own))
        takes = [(section, which_of(records, flags)) for section, records in shared.items()]
        links = [f"[{s}](#{s.lower().replace(' ', '-')}): {which}" for s, which in takes if which]
        parts += [f"Shared: {'; '.join(links)}."] if any(flags.values()) else []
    parts.append("## Shared options")
    for section, records in shared.items():
        parts += [f"### {section}", as_table(records)]
    return "\n\n".join(parts) + "\n"


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def test_the_reference_is_current():
    assert (TOP / "docs/commands.md").read_text("utf-8") == reference()


@pytest.mark.parametrize("context", contexts(), ids=lambda context: context.command_path)
def test_short_help_fits_a_screen_and_long_help_has_everything(knn, monkeypatch, context):
    monkeypatch.setenv("COLUMNS", "80")
    short, long = (knn(f"{context.command_path[3:]} {flag}").out for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 24 and max(map(len, short.splitlines())) <= 80
    for text in (short, long):
        assert re.search(rf"Example:\s+{context.command_path} ", text)
    assert [
        flag
        for each in context.command.params
        for flag in each.opts
        if flag[0] == "-" and flag not in long
    ] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
@pytest.mark.skipif(not shutil.which("sh"), reason="the examples need a POSIX shell")
def test_examples_run(page, tmp_path):
    (tmp_path / "flowers.csv").write_bytes(REGISTRY["iris"].table.read_bytes())
    (tmp_path / "new.csv").write_text(
        "id,sepal_length,sepal_width,petal_length,petal_width\nA,5,3,1.5,0.2\n"
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    for language, code in examples(page):
        (tmp_path / "example").write_text(code)
        runner = {"sh": ["sh", "-e"], "python": [sys.executable], "toml": ["knn", "run"]}[language]
        done = subprocess.run(
            [*runner, "example"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_has_a_comment_which_zsh_and_windows_would_take_for_arguments(page):
    blocks = re.findall(
        r"^```(?:sh|shell|powershell)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    )
    assert [
        line for block in blocks for line in block.splitlines() if re.search(r"(^|\s)#", line)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


if __name__ == "__main__":
    (TOP / "docs/commands.md").write_text(reference(), "utf-8")
