"""The commands in the manual's pages, for tests that run them as written."""

import re
import textwrap

from support.lab import ROOT

# The test is already root where a page says sudo.
PRELUDE = 'set -eo pipefail\nsudo() { "$@"; }\n'


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language="sh"):
    """The page's code blocks in that language, in order."""
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", page(name), re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def block_with(name, text, language="sh"):
    (block,) = [block for block in blocks(name, language) if text in block]
    return block
