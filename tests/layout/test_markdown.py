"""Blocks as Markdown, tables and elements."""

import pytest

from sparkvlm.backends.parser.markdown import columns_of
from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import Block


def block(kind, text="", top=0.1, **more):
    return Block(kind, text, Box(0.1, top, 0.9, top + 0.05), **more)


@pytest.mark.parametrize(
    ("item", "markdown"),
    [
        (block("text", "# 5 <script>a</script> &amp;"), "\\# 5 &lt;script&gt;a&lt;/script&gt; &amp;amp;"),
        (block("text", "![x](http://a.test/b) \\*a\\*"), "![x]\\(http://a.test/b) \\\\\\*a\\\\\\*"),
        (block("text", "---"), "\\---"),
        (block("code", "```\n<b>"), "````\n```\n<b>\n````"),
        (block("formula", "a<b $$ [c](d)"), "$$a< b \\$\\$ [c] (d)$$"),
        (block("title", "A\nB"), "# A B"),
        (block("section_header", "A", level=9), "###### A"),
        (block("picture"), "<!-- image -->"),
        (block("list_item", "A", level=3, marker="[1]"), "- [1] A"),
        (block("table", rows=[["a|b", "*"], ["-", ""]]), "| a&#124;b | \\* |\n| - | - |\n| - |  |"),
        (block("table", rows=[]), ""),
        (Block("page_footer", "7", None), "7"),
    ],
)
def test_what_a_page_prints_stays_text(item, markdown):
    columns = columns_of([item])
    assert columns["markdown"] == markdown
    assert columns["elements"][0]["text"] == (None if item.kind in ("table", "picture") else item.text)


def test_a_caption_belongs_to_the_nearer_table():
    first, second = block("table", top=0.1, rows=[["a"]]), block("table", top=0.36, rows=[["b"]], confidence=0.5)
    tables = columns_of([first, block("caption", "Table 2", 0.3), second])["tables"]
    box = {"left": 0.1, "top": 0.36, "right": 0.9, "bottom": 0.41}
    assert (tables[0]["caption"], tables[1]) == (
        None,
        {"caption": "Table 2", "rows": [["b"]], "confidence": 0.5, **box},
    )
