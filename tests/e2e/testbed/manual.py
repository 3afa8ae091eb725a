"""The examples of the manual, for tests to follow."""

import re
import textwrap

from .daemon import REPOSITORY


def examples(page, section, language):
    """The code blocks under a heading of docs/PAGE.md."""
    text = (REPOSITORY / "docs" / f"{page}.md").read_text()
    part = text.split(f"# {section}\n")[1].split("\n## ")[0]
    return [
        textwrap.dedent(block) for block in re.findall(f"```{language}\n(.*?) *```", part, re.S)
    ]
