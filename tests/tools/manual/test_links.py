import re

import pytest

from manual_support import PAGES, parse


def anchors(page):
    tokens = parse(page)
    headings = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    inline = (child for token in parse(page) for child in token.children or ())
    return [url for child in inline if (url := child.attrs.get("href") or child.attrs.get("src"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert {str(page.relative_to(readme.parent)) for page in pages} <= set(links(readme))
