"""The manual's relative links lead to existing files and headings."""

from urllib.parse import unquote, urlsplit

import pytest
from manual.pages import Page, list_pages
from support.build_paths import ROOT


def is_valid_link(page, target):
    url = urlsplit(target)
    if url.scheme:
        return True
    path = page.path.parent / unquote(url.path) if url.path else page.path
    return path.exists() and (not url.fragment or url.fragment in Page(path).list_anchors())


@pytest.mark.parametrize("page", [*list_pages(), Page(ROOT / "CHANGELOG.md")], ids=str)
def test_relative_links_resolve(page):
    assert [target for target in page.list_link_targets() if not is_valid_link(page, target)] == []


def test_readme_links_to_every_page():
    readme, *pages = list_pages()
    linked_paths = {ROOT / urlsplit(target).path for target in readme.list_link_targets()}
    assert [str(page) for page in pages if page.path not in linked_paths] == []
