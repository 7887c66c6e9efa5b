"""The docs' examples run and their links resolve. As a script, writes the command reference."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from knncli.cli.app import knn as root
from knncli.io.registry import REGISTRY

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
PREFACE = """# Commands

Generated from `--help`. For completion of commands, data sets and metrics in bash, add
`eval "$(_KNN_COMPLETE=bash_source knn)"` to `~/.bashrc`; `zsh_source` and `fish_source` serve those shells.
"""


def help_texts(command=root, parent=None):
    context = click.Context(
        command, parent, command.name, terminal_width=100, **command.context_settings
    )
    yield context.command_path, command.get_help(context)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from help_texts(command.get_command(context, name), context)


def reference():
    return PREFACE + "".join(
        f"\n## {name}\n\n```text\n{text}\n```\n" for name, text in help_texts()
    )


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def test_the_reference_is_current_and_every_help_has_an_example():
    assert (TOP / "docs/commands.md").read_text("utf-8") == reference()
    assert [
        name for name, text in help_texts() if not re.search(rf"Example:\s+{name} ", text)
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
