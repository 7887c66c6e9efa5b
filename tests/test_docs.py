"""The docs' examples run and their links resolve. As a script, writes the command reference."""

import inspect
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import click
import pytest

from knncli.cli.app import knn as root
from knncli.io.registry import REGISTRY
from knncli.options import Section

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
PREFACE = """# Commands

To look up an option, use `knn COMMAND -h` for the everyday ones and `--help` for all. This page is made from the same
texts. An option that several commands take is under [shared options](#shared-options).

For completion of commands, data sets and metrics in bash, add `eval "$(_KNN_COMPLETE=bash_source knn)"` to `~/.bashrc`.
`zsh_source` and `fish_source` serve those shells.
"""


SHARED = """## Shared options

Every command that takes `--dataset` takes these, unless the last column says otherwise."""


def contexts(command=root, parent=None):
    context = click.Context(command, parent, command.name, **command.context_settings)
    yield context
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from contexts(command.get_command(context, name), context)


def uses_of_flags(commands):
    """Map each flag to the commands that take it, with its usage, sentences and section in each."""
    uses = defaultdict(dict)
    for name, context in commands.items():
        declared = getattr(context.command, "declared", {})
        for param in context.command.params:
            if isinstance(param, click.Option):
                usage, text = param.get_help_record(context)
                sentences = tuple(re.split(r"(?<=\.)\s+", text))
                section = declared[param.name].section if declared else Section.OUTPUT
                uses[param.opts[0]][name] = usage, sentences, section
    return uses


def described(uses):
    """Give a flag's usual usage and help, and then only what some commands say besides."""
    (usage, usual, _), _ = Counter(uses.values()).most_common(1)[0]
    added = defaultdict(list)
    for name, (_, sentences, _) in uses.items():
        added[" ".join(each for each in sentences if each not in usual)].append(name)
    others = (f"<br>**{', '.join(names)}:** {text}" for text, names in added.items() if text)
    return [f"`{usage}`", " ".join(usual) + "".join(others)]


def takers(names, usual):
    """Say in the fewest words how the commands that take a flag differ from the `usual` ones."""
    lists = {
        "Not": [n for n in usual if n not in names],
        "Also": [n for n in names if n not in usual],
    }
    exceptions = ". ".join(f"{word} {', '.join(each)}" for word, each in lists.items() if each)
    return min(exceptions, f"Only {', '.join(names)}", key=len)


def as_table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    first, *others = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *others])


def reference():
    """Describe each option once: under its command or, if several take it, in its section."""
    leaves = (each for each in contexts() if not isinstance(each.command, click.Group))
    commands = {each.command_path.removeprefix("knn "): each for each in leaves}
    flags, parts = uses_of_flags(commands), [PREFACE.strip()]
    for name, context in commands.items():
        *about, example = inspect.cleandoc(context.command.help).split("\n\n")
        parts += [f"## knn {name}", " ".join(" ".join(about).split())]
        parts.append(f"```shell\n{example.splitlines()[-1].strip()}\n```")
        if own := [described(uses) for uses in flags.values() if list(uses) == [name]]:
            parts.append(as_table(["Option", "Does"], own))
    shared = {section: [] for section in Section}
    for uses in flags.values():
        if len(uses) > 1:
            section = statistics.mode(section for _, _, section in uses.values())
            shared[section].append([*described(uses), takers(uses, flags["--dataset"])])
    parts.append(SHARED)
    for section, rows in shared.items():
        for above, row in reversed(list(pairwise(rows))):
            row[-1] = "As above" if row[-1] and row[-1] == above[-1] else row[-1]
        header = ["Option", "Does", "Commands"][: 2 + any(row[-1] for row in rows)]
        parts += [f"### {section}", as_table(header, [row[: len(header)] for row in rows])]
    return "\n\n".join(parts) + "\n"


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def test_the_reference_is_current():
    assert (TOP / "docs/commands.md").read_text("utf-8") == reference()


@pytest.mark.parametrize("context", list(contexts()), ids=lambda context: context.command_path)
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
