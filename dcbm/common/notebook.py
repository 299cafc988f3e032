"""Results as tables in Jupyter. Every cell is text."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(caption: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells) + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    return html_paragraphs([caption]) + (f"<table><thead>{line('th', headers)}</thead>{body}</table>" if body else "")


def html_paragraphs(sentences: Iterable[str | None]) -> str:
    return "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences if sentence)
