"""Renders a PDF page, and raises RowError if some of its content cannot be drawn. It runs in PDFium's process."""

from __future__ import annotations

import ctypes
import unicodedata
from collections.abc import Iterator
from typing import Any

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.images.pdf_words import box_transform

_MOST_CHARACTERS = 20_000  # checked for missing glyphs on each page


def check_form(pdf: Any) -> None:
    from pypdfium2 import raw

    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise RowError(
            "xfa_form",
            "The PDF is a dynamic XFA form, and its pages hold only a notice. Print it to a PDF in Adobe Reader.",
        )


def drawn(pdf: Any, number: int, scale: float) -> Image.Image:
    from pypdfium2 import raw

    # Otherwise filled-in fields would be blank in a PDF that has lost its AcroForm, as merged PDFs often have.
    pdf.get_formtype = lambda: raw.FORMTYPE_ACRO_FORM
    pdf.init_forms()
    page = pdf[number - 1]
    image = page.render(scale=scale).to_pil().convert("RGB")
    text, to_box, rect = page.get_textpage(), box_transform(raw, page), raw.FS_RECTF()
    for at in _without_glyphs(raw, text):
        raw.FPDFText_GetLooseCharBox(text, at, rect)
        box = to_box(rect.left, rect.bottom, rect.right, rect.top)
        if 0 <= min(box) <= max(box) <= 1:
            gap = image.crop([round(side * size) for side, size in zip(box, image.size * 2, strict=True)])
            if min(gap.size) > 0 and gap.getcolors(1):
                raise _missing_font(raw, text, at)
    return image


def _without_glyphs(raw: Any, text: Any) -> Iterator[int]:
    """The indices of letters that may lack a glyph. Type 3 fonts are listed too, so the caller checks the pixels."""
    for at in range(min(text.count_chars(), _MOST_CHARACTERS)):
        code = raw.FPDFText_GetUnicode(text, at)
        if not 0xFF < code <= 0x10FFFF or unicodedata.category(chr(code))[0] not in "LN":
            continue
        item = raw.FPDFText_GetTextObject(text, at)
        if item and raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            font = raw.FPDFTextObj_GetFont(item)
            if not raw.FPDFFont_GetIsEmbedded(font) and not raw.FPDFFont_GetGlyphPath(font, code, 10):
                yield at


def _missing_font(raw: Any, text: Any, at: int) -> RowError:
    name = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(text, at, name, len(name), None)
    return RowError(
        "missing_font",
        f"The PDF's font {name.value.decode(errors='replace')} is not embedded, and no font here has "
        f"{chr(raw.FPDFText_GetUnicode(text, at))!r}. Install one on the workers, such as fonts-noto-cjk, or embed it.",
    )
