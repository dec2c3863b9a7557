"""The manual's pages, and the code blocks in them."""

from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Sample(NamedTuple):
    place: str  # the page's name and the heading above it, such as "memory: Sleep"
    code: str


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def samples(*languages):
    found = []
    for page in PAGES:
        tokens = parse(page)
        for token, following in zip(tokens, [*tokens[1:], None], strict=True):
            if token.type == "heading_open":
                heading = following.content
            elif token.type == "fence" and token.info in languages:
                found.append(Sample(f"{page.stem}: {heading}", token.content))
    return found


def sample(place, language):
    (code,) = (each.code for each in samples(language) if each.place == place)
    return code
