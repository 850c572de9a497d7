"""Tables for notebooks."""

import html
from collections.abc import Iterable, Sequence


def html_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Makes a table in which every cell stays text, whatever markup or TeX it looks like."""

    def line(cells: Sequence[object], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
    )
