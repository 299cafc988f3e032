"""Reading a report as a browser would."""

from html.parser import HTMLParser
from pathlib import Path


class Page(HTMLParser):
    """`tags` with their attributes; and by section, its `text`, its charts' text, and its tables' rows of cells."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.chart_text, self.rows = [], {}, {}, {}
        self._section, self._in_chart, self._in_cell = None, False, False
        self.feed(Path(path).read_text("utf-8"))
        self.text = {section: " ".join(text.split()) for section, text in self.text.items()}
        self.rows = {
            section: [[" ".join(cell.split()) for cell in row] for row in rows] for section, rows in self.rows.items()
        }

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
        elif tag == "svg":
            self._in_chart = True
        elif tag == "tr":
            self.rows.setdefault(self._section, []).append([])
        elif tag in ("td", "th"):
            self._in_cell = True
            self.rows[self._section][-1].append("")

    def handle_endtag(self, tag):
        self._in_chart &= tag != "svg"
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text[self._section] = self.text.get(self._section, "") + data
        if self._in_chart:
            self.chart_text.setdefault(self._section, set()).add(data)
        if self._in_cell:
            self.rows[self._section][-1][-1] += data

    def row(self, section, first_cell):
        return next(row for row in self.rows[section] if row[0] == first_cell)
