"""report.html: a study as one page that works offline."""

from capwise.report.page.document import render_page

__all__ = ["render_page"]
