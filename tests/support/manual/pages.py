"""Extraction and execution of the `lungai` examples in the manual's pages."""

import re
import shlex
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt
from typer.main import get_command

from napari_lungai.cli.main import app

REPOSITORY_ROOT = Path(__file__).parents[3]
PAGE_PATHS = ["README.md"] + sorted(
    p.relative_to(REPOSITORY_ROOT).as_posix() for p in REPOSITORY_ROOT.glob("docs/**/*.md")
)
PROGRAM_NAME_PATTERN = re.compile(r"(?<![\w-])lungai(?![\w.-])")
ROOT_COMMAND = get_command(app)


def read_page(page):
    return (REPOSITORY_ROOT / page).read_text("utf-8")


def extract_code_blocks(text, language=None):
    """Return the content of the fenced and indented code blocks, at any nesting depth."""
    blocks = (token for token in MarkdownIt().parse(text) if token.type in ("fence", "code_block"))
    return [block.content for block in blocks if language in (None, block.info)]


def extract_inline_code(text):
    """Return the inline code spans of paragraphs and tables."""
    parts = (
        part for token in MarkdownIt().enable("table").parse(text) for part in token.children or ()
    )
    return [part.content for part in parts if part.type == "code_inline"]


def extract_examples(text):
    """Return the arguments of each `lungai` call in a code block, with loops unrolled."""
    examples = []
    variables = {}
    for block in extract_code_blocks(text):
        if block in extract_code_blocks(text, "python"):
            continue
        script = re.sub(
            r"for (\w+) in (.*?); do\n(.*?)done",
            _unroll_loop,
            block.replace("\\\n", ""),
            flags=re.S,
        )
        for line in script.splitlines():
            line = Template(line).safe_substitute(variables).strip()
            if assignment := re.fullmatch(r'(\w+)="(.*)"', line):
                variables[assignment[1]] = assignment[2]
            elif PROGRAM_NAME_PATTERN.search(line) and not line.startswith("#"):
                # shlex would treat the # in disc#2 as the start of a comment.
                program, *words = shlex.split(re.sub(r"\s#.*", "", line))
                assert program == "lungai", f"Unsupported example syntax: {line}"
                examples.append(words)
    return examples


def _unroll_loop(loop):
    name, values, body = loop.groups()
    return "".join(Template(body).safe_substitute({name: value}) for value in values.split())


def resolve_command(words):
    """Return the command or group that `words` starts with, and its remaining arguments."""
    command = ROOT_COMMAND
    words = list(words)
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    return command, words


class ManualPage:
    """Runs a page's examples in order. A test identifies each by a prefix of its arguments."""

    def __init__(self, name, run_cli):
        self.text = read_page(name)
        self._run_cli = run_cli
        self.remaining_examples = extract_examples(self.text)

    def run_example(self, prefix, *extra_arguments):
        """Run the next example with `extra_arguments` appended, and return its standard output."""
        status, output, error = self._run_cli(*self._pop_example(prefix), *extra_arguments)
        assert status == 0, error
        return output

    def parse_example(self, prefix):
        """Parse the next example without running it, and return its command's parameters."""
        command, words = resolve_command(self._pop_example(prefix))
        return command.make_context(prefix, words).params

    def replace_placeholder(self, placeholder, value):
        self.remaining_examples = [
            [re.sub(rf"^{placeholder}\b", str(value), word) for word in words]
            for words in self.remaining_examples
        ]

    def change_directory(self, monkeypatch):
        """Change to the directory of the page's only `cd` command."""
        (directory,) = re.findall(r"^cd (\S+)", self.text, re.M)
        monkeypatch.chdir(directory)

    def _pop_example(self, prefix):
        assert self.remaining_examples, f"The page has no further 'lungai {prefix}'."
        words = self.remaining_examples.pop(0)
        expected = prefix.split()
        assert words[: len(expected)] == expected, f"No step for: lungai {shlex.join(words)}"
        return words
