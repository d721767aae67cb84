"""Writes examples/handbook: a PDF of three pages, and a scanned notice. Run `python -m tests.data.make_handbook`."""

import pypdfium2

from tests.pdfs import line, pdf, prose
from tests.support import ROOT


def heading(text, y):
    return line(text, y=y, size=16, font="bold")


def page(number, *content):
    running = line("Saltness Harbour Handbook", y=395, size=9) + line(f"Page {number} of 3", y=20, size=9)
    return running + "".join(content)


MOORING = [
    "Visitors moor on the east pontoon, bow first, and report to the office",
    "within two hours. A berth is held for a day after the date of arrival.",
]
FUEL = [
    "Diesel is sold at the end of the north quay, from eight until sunset.",
    "Stop the engine and send your passengers ashore before you fill up. If",
    "any fuel is spilt in the water, do not use detergent on it, but call the",
]
FUEL_GOES_ON = ["duty officer at once on channel 14, who will bring the floating boom."]
WASTE = [
    "Bins for glass and paper stand behind the boatyard. Old oil and flat",
    "batteries go in the locked yellow shed, whose key is at the office.",
]
ANIMALS = ["Dogs are welcome on the quays if they are kept on a lead. Do not feed", "the seals or the gulls."]
NOTICE = [
    "The slipway is closed from 3 March to 21 March, while its concrete is",
    "repaired. Until then, trailers can launch at Fisher's Creek for free.",
]

if __name__ == "__main__":
    (folder := ROOT / "examples/handbook").mkdir(exist_ok=True)
    pages = [
        page(1, heading("Mooring", 320), prose(MOORING, 295), heading("Fuel", 130), prose(FUEL, 105)),
        page(2, prose(FUEL_GOES_ON, 330), heading("Waste", 280), prose(WASTE, 255)),
        page(3, heading("Animals", 320), prose(ANIMALS, 295)),
    ]
    (folder / "handbook.pdf").write_bytes(pdf(*pages, height=420))
    notice = pypdfium2.PdfDocument(pdf(heading("Slipway repairs", 150) + prose(NOTICE, 120), height=200))
    notice[0].render(scale=2, grayscale=True).to_pil().rotate(1, 3, fillcolor=255).save(folder / "notice.png")
