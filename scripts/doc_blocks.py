"""Write generated tables into the docs, between marker comments.

A block is the text between `<!-- generated: NAME -->` and `<!-- end generated -->`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
_NUMERIC_CELL = re.compile(r"|[-+]?\d[\d.,e+-]* ?[%xs]?|nan|inf")


def format_markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    """A table with a column for each key of `rows`. Numeric columns are right-aligned."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[str(row.get(h, "")).replace("|", r"\|") for h in headings] for row in rows]
    columns = zip(*cells, strict=True)
    rules = ["--:" if all(map(_NUMERIC_CELL.fullmatch, column)) else "---" for column in columns]
    header, *body = (f"| {' | '.join(line)} |" for line in [headings, *cells])
    return "\n".join([header, f"|{'|'.join(rules)}|", *body])


def write_block(name: str, text: str, directory: Path = DOCS_DIRECTORY) -> list[Path]:
    """Replace the content of every block `name` in the directory's pages, and list those pages."""
    start, end = f"<!-- generated: {name} -->", "<!-- end generated -->"
    block = re.compile(f"{re.escape(start)}(?:(?!<!-- generated: ).)*?{end}", re.DOTALL)
    pages = []
    for path in sorted(directory.glob("*.md")):
        content = path.read_text(encoding="utf-8")
        if block.search(content):
            path.write_text(block.sub(lambda _: f"{start}\n\n{text}\n\n{end}", content), "utf-8")
            pages.append(path)
    return pages
