"""The manual's pages, and the code blocks in them and in the manual of the last release."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = ROOT / "tests/data/release-0.1/manual.md"


class Sample(NamedTuple):
    place: str  # the page's name and the heading above it, such as "memory: Sleep"
    code: str


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


@cache
def _blocks():
    found = []
    for page in *PAGES, RELEASED:
        tokens = parse(page)
        for token, following in zip(tokens, [*tokens[1:], None], strict=True):
            if token.type == "heading_open":
                place = (
                    following.content if page == RELEASED else f"{page.stem}: {following.content}"
                )
            elif token.type == "fence":
                found.append((token.info, Sample(place, token.content)))
    return list(dict.fromkeys(found))


def samples(*languages):
    """Today's, and then the released ones that differ from those."""
    return [each for language, each in _blocks() if language in languages]


def versions(place, language):
    codes = [each.code for each in samples(language) if each.place == place]
    assert 1 <= len(codes) <= 2, place
    return codes


def sample(place, language):
    """Today's."""
    return versions(place, language)[0]


def each_version(place, language):
    """Gives a test the `code` of today's sample, and of the released one if that differs."""
    codes = versions(place, language)
    return pytest.mark.parametrize("code", codes, ids=["today", "released"][: len(codes)])
