"""Invoices of invented firms, with their right fields. `python -m tests.invoices` writes those in examples/invoices."""
# ruff: noqa: E501

import datetime
import json
import random
from dataclasses import dataclass
from decimal import Decimal

from babel.dates import format_date
from babel.numbers import format_currency

from tests.pdfs import line, pdf
from tests.support import ROOT

SCHEMA = (
    "invoice_number STRING, date DATE, due_date DATE, order_number STRING, vendor STRING, tax DECIMAL(12,2), "
    "total DECIMAL(12,2), items ARRAY<STRUCT<description: STRING, quantity: INT, unit_price: DECIMAL(12,2), "
    "amount: DECIMAL(12,2)>>"
)
_HEAD = ("invoice_number", "date", "due_date", "order_number", "customer_number", "delivered")
_COLUMNS = {"d": "description", "q": "quantity", "u": "unit_price", "a": "amount", "c": "code"}
_WIDTHS = {"d": 215, "q": 60, "u": 85, "a": 85, "c": 55}


@dataclass(frozen=True)
class Layout:
    """Captions are parted by |, and an empty one leaves its field out."""

    locale: str
    currency: str
    dates: str  # babel's pattern
    letterhead: str
    head: str  # the captions of _HEAD
    style: str  # a value is "beside" its caption, "under" it or "inline" with it
    columns: str  # keys of _COLUMNS, in order
    headings: str
    sums: str  # the captions of the subtotal, the tax and the total
    goods: str
    footer: str = ""
    font: str = "plain"


# The rules were developed with these in view.
TUNED = {
    "harbour": Layout("en_GB", "GBP", "d MMM y", "Leith Marine Supplies Ltd|14 Dock Street|Edinburgh EH6 6EY", "Invoice no.|Invoice date|Due date|Your order|Customer no.|", "beside", "dqua", "Description|Qty|Unit price|Amount", "Subtotal|VAT 20%|Total due", "Mooring rope, 20 m|Fender, large|Deck paint|Brass shackle|Bilge pump", "Payment within 30 days. Late payment costs 40.00."),
    "werkzeug": Layout("de_DE", "EUR", "dd.MM.y", "Brandt Werkzeuge GmbH|Lindenstraße 8|50674 Köln", "Rechnungsnummer|Rechnungsdatum|Fällig am||Kundennummer|Lieferdatum", "beside", "cdqua", "Art.-Nr.|Bezeichnung|Menge|Einzelpreis|Gesamt", "Nettobetrag|zzgl. 20% MwSt.|Rechnungsbetrag", "Schraubendreher|Bohrer, 8 mm|Wasserwaage|Zollstock|Sägeblatt"),
    "papeterie": Layout("fr_FR", "EUR", "d MMMM y", "Papeterie Morel SARL|5 rue des Lilas|69003 Lyon", "Facture n°|Date|Date d'échéance|N° de commande||", "under", "dqua", "Désignation|Qté|Prix unitaire|Montant HT", "Total HT|TVA 20 %|Total TTC", "Cahier à spirale|Stylo bleu|Agrafeuse|Classeur|Encre noire"),
    "studio": Layout("en_US", "USD", "MMMM d, y", "Alder & Finch Design|220 Pine Avenue|Portland, OR 97204", "Invoice #|Date||||", "inline", "dqua", "Service|Hours|Rate|Total", "||Amount due", "Logo sketches|Total rebrand workshop|Site layout|Proofreading|Photo editing", "Thank you for your business."),
    "ferreteria": Layout("es_ES", "EUR", "dd/MM/y", "Ferretería Olmo S.L.|Calle Mayor 31|28013 Madrid", "Nº de factura|Fecha de emisión|Vencimiento|Pedido|Cód. cliente|", "under", "qdua", "Cant.|Concepto|Precio|Importe", "Base imponible|IVA (20%)|Total factura", "Martillo|Cinta métrica|Tornillos de acero|Llave inglesa|Candado"),
    "forniture": Layout("it_IT", "EUR", "d MMMM y", "Forniture Bassi S.r.l.|Via Roma 12|20121 Milano", "Fattura n.|Data|||Codice cliente|Data consegna", "inline", "cdqua", "Codice|Descrizione|Q.tà|Prezzo|Totale", "Imponibile|IVA 20%|Totale documento", "Carta da lettere|Toner nero|Buste gialle|Forbici|Nastro adesivo", "Capitale sociale 10.000,00"),
    "fietsen": Layout("nl_NL", "EUR", "dd-MM-y", "De Vries Fietsen B.V.|Kerkstraat 40|1017 GM Amsterdam", "Factuurnummer|Factuurdatum|Vervaldatum||Debiteurnummer|", "under", "qdua", "Aantal|Omschrijving|Stukprijs|Bedrag", "Totaal excl. btw|Btw 20%|Te betalen", "Binnenband|Zadel|Kettingslot|Fietsbel|Remblokken"),
    "kontor": Layout("sv_SE", "SEK", "y-MM-dd", "Nordkontor AB|Storgatan 3|411 38 Göteborg", "Fakturanr|Fakturadatum|Förfallodatum|Ert ordernr|Kundnr|Leveransdatum", "beside", "cdqua", "Artikelnr|Benämning|Antal|À-pris|Summa", "Netto|Moms 20%|Att betala", "Skrivbordslampa|Pärmar|Kontorsstol|Whiteboard|Hålslag"),
    "grafica": Layout("pt_BR", "BRL", "dd/MM/y", "Gráfica Aurora Ltda|Rua das Flores 210|01310-100 São Paulo", "Fatura nº|Data de emissão|Data de vencimento|||", "beside", "dqua", "Descrição|Qtde|Valor unitário|Valor total", "||Total a pagar", "Cartões de visita|Folhetos|Cartaz|Envelopes|Adesivos"),
    "freight": Layout("en_AU", "AUD", "dd-MMM-y", "Kestrel Freight Pty Ltd|9 Wharf Road|Fremantle WA 6160", "Tax Invoice|Issued|Pay by|P.O.|Account|Shipped", "inline", "qdua", "Units|Particulars|Each|Line total", "Total ex GST|GST|Balance due", "Pallet, standard|Fuel levy|Tail lift|Storage|Wrapping", "Previous statement total 512.00", "code"),
    "tryk": Layout("da_DK", "DKK", "dd.MM.y", "Havnens Trykkeri ApS|Nørregade 17|8000 Aarhus C", "Fakturanummer|Fakturadato|Betalingsdato||Kundenr.|", "beside", "dqua", "Beskrivelse|Antal|Enhedspris|Beløb", "Subtotal|Moms (20%)|Total DKK", "Plakater|Visitkort|Brochurer|Kuverter|Mapper"),
    "elektro": Layout("de_AT", "EUR", "d. MMMM y", "Elektro Gruber KG|Mozartgasse 4|5020 Salzburg", "Rechnung Nr.|Datum|Zahlbar bis|Ihre Bestellung|Kd.-Nr.|Leistungsdatum", "inline", "qdua", "Stk.|Leistung|Preis|Betrag", "Summe netto|20% USt.|Summe brutto", "Steckdose|Kabel, 5 m|Sicherung|Montage|Lichtschalter", "Mahngebühr 10,00"),
    "traiteur": Layout("fr_CA", "CAD", "y-MM-dd", "Traiteur Beaulieu Inc.|88 avenue Cartier|Québec QC G1R 2S6", "Numéro|Date de facture||Bon de commande|Client|", "under", "cdqua", "Réf.|Article|Quantité|Prix|Total", "Sous-total|Taxes|Montant à payer", "Plateau de fromages|Café|Salade|Quiche|Service"),
    "counsel": Layout("en_IE", "EUR", "d MMMM y", "Doyle Keane Consulting|3 Merrion Square|Dublin 2", "Invoice number|Date of issue|Payment due|Purchase order|Client ref|", "under", "dqua", "Details|Days|Day rate|Net", "Net total|VAT @ 20%|Gross total", "Audit|Training|Site visit|Report|Review", "VAT no. IE1234567T"),
    "toko": Layout("id_ID", "USD", "dd/MM/y", "PT Sinar Jaya Tbk|Jl. Merdeka 5|Bandung 40111", "No. Faktur|Tanggal|Jatuh Tempo|||", "inline", "dqua", "Nama Barang|Qty|Harga Satuan|Jumlah", "||Total", "Kertas|Tinta|Map plastik|Pulpen|Lakban"),
    "wholesale": Layout("en_US", "USD", "MM/dd/y", "Redwood Wholesale LLC|410 Market Street|Fresno, CA 93721", "Invoice No|Invoice Date||PO Number|Account No|Ship Date", "under", "cqdua", "Item #|Ordered|Description|Price|Extended", "Merchandise|Sales Tax|Invoice Total", "Paper towels|Dish soap|Trash bags|Gloves|Napkins", "Returns accepted until 12/31/2026"),
}  # fmt: skip
# docs/fields.md has the figures for these from before any rule was changed for them. Judge a change on new ones.
LATER = {
    "ror": Layout("nb_NO", "NOK", "dd.MM.y", "Fjord Rør AS|Strandveien 21|5003 Bergen", "Fakturanr.|Fakturadato|Forfallsdato||Kundenr.|Levert", "beside", "cdqua", "Varenr|Tekst|Ant.|Enhetspris|Sum", "Sum eks. mva|Mva 20%|Å betale", "Kobberrør|Pakning|Blandebatteri|Arbeid|Kjøring"),
    "garten": Layout("de_CH", "CHF", "dd.MM.y", "Gartenbau Frei AG|Seestrasse 77|8002 Zürich", "Beleg-Nr.|Belegdatum||Auftragsnr.|Kunde|", "under", "dqua", "Position|Anzahl|Ansatz|Total", "Zwischentotal|MWST 20%|Endbetrag", "Heckenschnitt|Rasensaat|Humus|Entsorgung|Anfahrt"),
    "imprenta": Layout("es_MX", "MXN", "d 'de' MMMM 'de' y", "Imprenta del Valle S.A.|Avenida Juárez 150|06050 Ciudad de México", "Folio|Fecha|Fecha de vencimiento|Orden de compra||", "inline", "qcdua", "Cantidad|Clave|Descripción|P. unitario|Importe", "Subtotal|IVA|Total", "Volantes|Lonas|Tarjetas|Sellos|Carpetas"),
    "dakwerk": Layout("nl_BE", "EUR", "d/MM/y", "Dakwerken Peeters NV|Stationsstraat 9|2800 Mechelen", "Factuur nr.|Datum|Te betalen voor|Uw bestelling|Klantnr.|", "inline", "dqua", "Omschrijving|Hoev.|Eenheidsprijs|Totaal", "Maatstaf|Btw-bedrag|Totaal incl. btw", "Dakpannen|Goot|Isolatie|Werkuren|Stelling"),
    "cloud": Layout("en_US", "USD", "MMM d, y", "Nimbus Hosting, Inc.|1 Harbor Way|Oakland, CA 94607", "Receipt number|Date paid|||Account ID|", "beside", "dqua", "Plan|Seats|Per seat|Charge", "||Amount paid", "Team plan|Extra storage|Backups|Support|Domains", "Questions? Call 555 0100."),
    "joinery": Layout("en_NZ", "NZD", "d/MM/y", "Totara Joinery Limited|18 Mill Road|Nelson 7010", "Invoice|Date|Due|Order ref|Job no.|", "under", "dqua", "Work done|Quantity|Unit cost|Amount NZD", "Sub total|Total GST|TOTAL NZD", "Oak shelf|Door frame|Hinges|Labour|Varnish", "Deposit of 100.00 applies to new orders."),
}  # fmt: skip


def invoice(layout, seed=0, lines=None):
    """Return the PDF, and its fields as JSON would hold them. Twenty lines fill a page."""
    pick = random.Random(f"{layout.locale}{seed}")
    day = datetime.date(2025, pick.randint(1, 12), pick.randint(13, 28))
    number = pick.choice(["INV-{}", "2025/{}", "{}", "F25-{}"]).format(pick.randint(1000, 99999))
    days = day, day + datetime.timedelta(30), day - datetime.timedelta(4)
    values = number, *days[:2], f"PO{pick.randint(1000, 9999)}", str(pick.randint(10000, 99999)), days[2]
    head = [(name, *pair) for name, *pair in zip(_HEAD, layout.head.split("|"), values, strict=True) if pair[0]]
    items = [_item(layout, pick) for _ in range(lines or pick.randint(2, 6))]
    subtotal, captions = sum(item["amount"] for item in items), layout.sums.split("|")
    tax = round(subtotal / 5, 2) if captions[1] else None
    total = subtotal + (tax or 0)
    pages = [_table(layout, items[at : at + 20], 720 if at else 540) for at in range(0, len(items), 20)]
    y = (720 if len(pages) > 1 else 540) - 18 * (1 + (len(items) - 1) % 20) - 30
    for caption, amount in (pair for pair in zip(captions, (subtotal, tax, total), strict=True) if pair[0]):
        pages[-1] += _text(layout, caption, 340, y) + _text(layout, amount, 470, y)
        y -= 16
    pages[0] = _head(layout, head) + pages[0]
    pages[-1] += _text(layout, layout.footer, 50, 60) if layout.footer else ""
    fields = {**dict.fromkeys(_HEAD[:4]), **{name: value for name, _, value in head if name in _HEAD[:4]}}
    rows = [{name: value for name, value in item.items() if name != "code"} for item in items]
    fields.update(vendor=layout.letterhead.split("|")[0], tax=tax, total=total, items=rows)
    return pdf(*pages), json.loads(json.dumps(fields, default=str))


def _item(layout, pick):
    count, price = pick.randint(1, 9), Decimal(pick.randint(150, 40000)).scaleb(-2)
    good, code = pick.choice(layout.goods.split("|")), f"A{pick.randint(100, 999)}"
    return {"description": good, "quantity": count, "unit_price": price, "amount": count * price, "code": code}


def _text(layout, value, x, y, size=9, font=None):
    if isinstance(value, Decimal):
        value = format_currency(value, layout.currency, locale=layout.locale)
    return line(" ".join(_printed(layout, value).split()), x, y, size, font or layout.font)


def _printed(layout, value):
    return format_date(value, layout.dates, layout.locale) if isinstance(value, datetime.date) else str(value)


def _head(layout, head):
    name, *address = layout.letterhead.split("|")
    texts = [_text(layout, name, 50, 740, 14, "bold")]
    texts += [_text(layout, text, 50, 724 - 12 * at) for at, text in enumerate(address)]
    texts += [_text(layout, text, 50, 665 - 12 * at) for at, text in enumerate(["Osprey Hotels Ltd", "2 Quay Lane"])]
    for at, (_, caption, value) in enumerate(head):
        if layout.style == "under":
            x = 50 + 105 * at
            texts += [_text(layout, caption, x, 600, font="bold"), _text(layout, value, x, 587)]
        elif layout.style == "beside":
            texts += [_text(layout, caption, 340, 690 - 14 * at), _text(layout, value, 450, 690 - 14 * at)]
        else:
            texts += [_text(layout, f"{caption}: {_printed(layout, value)}", 360, 700 - 14 * at)]
    return "".join(texts)


def _table(layout, items, top):
    texts, x = [f"50 {top - 5} m 560 {top - 5} l S\n"], 50
    for key, heading in zip(layout.columns, layout.headings.split("|"), strict=True):
        texts.append(_text(layout, heading, x, top, font="bold"))
        texts += [_text(layout, item[_COLUMNS[key]], x, top - 18 * at) for at, item in enumerate(items, 1)]
        x += _WIDTHS[key]
    return "".join(texts)


if __name__ == "__main__":
    (folder := ROOT / "examples/invoices").mkdir(exist_ok=True)
    with open(ROOT / "examples/invoices.labels.jsonl", "w", encoding="utf-8") as labels:
        for seed in range(48):
            name = list(TUNED)[seed % 4]
            data, fields = invoice(TUNED[name], seed, 23 if seed == 4 else None)
            (folder / (file := f"{name}_{seed // 4 + 1:02}.pdf")).write_bytes(data)
            cells = {"path": f"invoices/{file}", **{key: value or "null" for key, value in fields.items()}}
            labels.write(f"{json.dumps(cells, ensure_ascii=False)}\n" * (seed < 40))
