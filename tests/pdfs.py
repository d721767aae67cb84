"""PDFs with text of their own. `python -m tests.pdfs` writes the one in examples/documents."""

import importlib.util
import io
import shutil

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from tests.support import ROOT, checkpoint, encoded, printed_page

PROSE = [
    "Every boat that enters the harbour pays dues, which depend on its length",
    "and on the season. Boats under nine metres pay half the rate in winter,",
    "and lifeboats pay nothing at any time of the year.",
]
DUES = [["Port", "Metres", "Dues"], ["Leith", "9.5", "120.40"], ["Dover", "12.0", "188.15"], ["Cork", "7.2", "64.90"]]
_FONTS = {"plain": "Helvetica", "bold": "Helvetica-Bold", "code": "Courier"}

needs_docling = pytest.mark.skipif(not importlib.util.find_spec("docling_core"), reason="docling-core needs pandas 2")


def line(text, x=72, y=700, size=12, font="plain", before=""):
    return f"q BT /{font} {size} Tf {before} {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET Q\n"


def prose(lines=PROSE, y=700, **style):
    return "".join(line(text, y=y - 15 * at, **style) for at, text in enumerate(lines))


def table(rows=DUES, y=600, ruled=False):
    cells = (
        line(cell, 80 + 120 * column, y - 22 * at) for at, row in enumerate(rows) for column, cell in enumerate(row)
    )
    rules = (f"72 {y + 16 - 22 * at} m 420 {y + 16 - 22 * at} l S\n" for at in range(len(rows) + 1))
    return "".join([*cells, *(rules if ruled else ())])


def pdf(*pages, height=792, change=lambda writer: None):
    """From each page's content stream."""
    writer, buffer = pypdf.PdfWriter(), io.BytesIO()
    for content in pages:
        page, stream = writer.add_blank_page(612, height), DecodedStreamObject()
        stream.set_data(content.encode())
        page.replace_contents(stream)
        fonts = {
            name: _names(Type="Font", Subtype="Type1", BaseFont=font, Encoding="WinAnsiEncoding")
            for name, font in _FONTS.items()
        }
        page[NameObject("/Resources")] = _names(Font=_names(**fonts))
    change(writer)
    writer.write(buffer)
    return buffer.getvalue()


def with_scan(content, share=1.0):
    """A page whose top has a picture of print under the content."""
    scan = pypdf.PdfReader(io.BytesIO(encoded(printed_page((1224, int(1584 * share)), 24), "PDF", resolution=144)))
    lift = pypdf.Transformation().translate(0, 792 * (1 - share))
    return pdf(content, change=lambda writer: writer.pages[0].merge_transformed_page(scan.pages[0], lift, over=False))


def doctags_checkpoint(folder):
    """A tiny one that passes for a parser's. What it writes is noise."""
    path = shutil.copytree(checkpoint("tiny_idefics3"), folder) / "tokenizer.json"
    path.write_text(path.read_text(encoding="utf-8").replace("<end_of_utterance>", "<doctag>"), encoding="utf-8")
    return folder


def _names(**entries):
    return DictionaryObject(
        {NameObject(f"/{key}"): NameObject(f"/{v}") if isinstance(v, str) else v for key, v in entries.items()}
    )


if __name__ == "__main__":
    first = line("Harbour dues", y=250, size=18, font="bold") + prose(y=215)
    second = line("The dues for a night in summer are as follows.", y=250) + table(y=205, ruled=True)
    (ROOT / "examples/documents/harbour.pdf").write_bytes(pdf(first, second, height=300))
