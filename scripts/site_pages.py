"""A MkDocs hook that adds the pages beside the README to the site, and mends the links to them."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
OUTSIDE = ("ARCHITECTURE.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")
RELATIVE_LINK = re.compile(r"\[([^\[\]]+)\]\(([\w./@-]+)(#[\w-]+)?\)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in OUTSIDE:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    on_site = posixpath.dirname(page.file.src_uri)
    in_checkout = "" if page.file.src_uri in OUTSIDE else posixpath.join("docs", on_site)

    def mend(link: re.Match[str]) -> str:
        text, path, anchor = link.groups("")
        target = posixpath.normpath(posixpath.join(in_checkout, path))
        if target in OUTSIDE or target.startswith("docs/"):
            return f"[{text}]({posixpath.relpath(target.removeprefix('docs/'), on_site)}{anchor})"
        # The site has no copy of the checkout's other files. A broken link stays, to be reported.
        return text if (ROOT / target).exists() else link[0]

    return RELATIVE_LINK.sub(mend, markdown)
