"""Reduces a field's name, or a caption on a page, to concepts, so that `due_date` matches `Fälligkeitsdatum`.

The languages are English, German, French, Spanish, Italian, Portuguese, Dutch, the Scandinavian ones, Polish, Malay
and Indonesian, with a few words of Chinese and Japanese. A word that is not listed is a concept of its own.
"""

from __future__ import annotations

import functools
import re
import unicodedata

# Concepts, and the phrases that mean them. A phrase is written without spaces or accents.
_PHRASES = {
    "invoice": "invoice inv bill receipt rcpt document doc creditnote rechnung beleg quittung gutschrift facture recu "
    "factura recibo fattura ricevuta documento fatura factuur faktura faktury kvitto invois faktur resit 請求書 发票",
    "earlier invoice": "originalinvoice previousinvoice priorinvoice lastinvoice relatedinvoice againstinvoice "
    "correctedinvoice creditedinvoice originalrechnung ursprungsrechnung zurechnung zurrechnung facturedorigine "
    "factureinitiale facturaoriginal facturarectificada fatturaoriginale faturaoriginal oorspronkelijkefactuur",
    "number": "number no nr num nbr id # nummer numero numer nro nombor nomor folio 番号 号码",
    "date": "date dated datum fecha data dato tarikh tanggal 日付 日期",
    "invoice date": "issuedate dateofissue issued issuedon dateissued taxpoint emision emissao emission emissione "
    "wystawienia ausstellungsdatum 請求日 発行日",
    "due": "due payable topay tobepaid payby zuzahlen zahlbetrag zahlbar apayer apagar dapagare tebetalen "
    "attbetala atbetale abetale dozaplaty",
    "due date": "fallig falligam falligkeit zahlungsziel zahlbarbis echeance datelimite vencimiento vencimento "
    "scadenza vervaldatum forfall forfallo forfalds termin terminplatnosci "
    "paymentdue betalingsdato jatuhtempo 支払期限",
    "total": "total tot ttl totals gesamt summe totale totaal totalt summa sum ialt razem suma jumlah 合計 合计 总计",
    "amount": "amount amt value betrag montant importe importo valor bedrag belopp belop belob kwota wartosc amaun "
    "金額 金额",
    "final": "grand final gross brutto bruto ttc rounded afterrounding afteradj afteradjustment besar",
    "final total": "endbetrag endsumme",
    "inclusive": "incl inc including inclusive included includes with inkl inklusive inclusief incluido inclusa 税込",
    "subtotal": "subtotal subttl ex eks excl excluding exclusive excluded beforetax untaxed taxable exkl ekskl "
    "ohne netto zwischensumme ht horstaxe soustotal baseimponible imponibile subtotale subtotaal "
    "exclusief delsumma 小計 小计",
    "net": "net nett neto",
    "tax": "tax taxes vat gst hst sst mwst ust umsatzsteuer mehrwertsteuer steuer tva iva btw moms mva cukai ppn pajak "
    "消費税 税额",
    "tax number": "ustid ustidnr tin gstin nif cif nip partitaiva piva abn",
    "discount": "discount disc saving savings rabatt remise descuento sconto desconto korting rabat diskaun diskon",
    "rounding": "rounding round adj adjustment rundung arrondi redondeo arrotondamento afronding",
    "paid": "paid payment tender tendered cash card visa mastercard credit debit received deposit bezahlt gegeben "
    "zahlung paye especes paiement pagado efectivo pago pagato contanti betaald betalt tunai bayar",
    "change": "change ruckgeld rendu cambio resto troco wisselgeld baki kembali",
    "balance": "balance saldo solde",
    "carried": "carried broughtforward ubertrag areporter sumaysigue riporto",
    "shipping": "shipping freight postage versand versandkosten envio spedizione verzendkosten frakt",
    "delivery": "delivery delivered ship shipped shipto liefer lieferung leistung livraison entrega consegna lever",
    "order": "order po purchaseorder bestell bestellung auftrag commande pedido ordine encomenda ordre zamowienia",
    "reference": "reference ref referenz referencia riferimento referentie kenmerk",
    "customer": "customer client buyer billto billedto billing soldto invoiceto recipient guest member kunde kunden "
    "empfanger facturea cliente klant kund nabywca pelanggan",
    "seller": "seller vendor supplier issuer merchant company store shop business soldby from lieferant verkaufer "
    "firma fournisseur vendeur proveedor emisor empresa fornitore fornecedor leverancier sprzedawca syarikat",
    "name": "name nom nome naam namn navn nazwa nama",
    "address": "address addr adresse anschrift direccion indirizzo endereco morada adres adress alamat 住所 地址",
    "phone": "phone tel telephone mobile telefon telefono telefone telefoon whatsapp 電話 电话",
    "fax": "fax telefax",
    "email": "email mail courriel correo",
    "website": "website web url www http https internet",
    "registration": "registration reg regno coreg kvk siret siren hrb orgnr cvr",
    "account": "account acct konto compte cuenta conto rekening",
    "iban": "iban",
    "currency": "currency wahrung devise moneda valuta moeda waluta",
    "time": "time uhrzeit zeit heure hora tijd",
    "expiry": "expiry expires expire valid until gultig",
    "summary": "summary analysis breakdown recapitulatif resumen riepilogo",
    "quantity": "quantity qty qnty hours hrs count menge anzahl anz stunden quantite qte nombre cantidad cant uds "
    "quantita qta quantidade qtd qtde aantal antal antall ilosc kuantiti 数量",
    "price": "price rate cost preis prix precio prezzo preco prijs pris tarif cena harga",
    "unit": "unit units uom einzel einheit stuck unitaire unite unitario unidad stuk eenheid jedn",
    "unit price": "pu uprice apris each valorunitario 単価 单价",
    "description": "description desc details particulars title beschreibung bezeichnung designation libelle "
    "descripcion concepto descrizione descricao omschrijving beskrivning benamning beskrivelse opis keterangan 品名",
    "item": "item items product service article artikel produkt produit articulo producto articolo prodotto artigo",
    "code": "code sku codigo codice kod",
    "position": "pos position line zeile zeilen ligne lp",
    "percent": "% percent percentage pct prozent satz taux",
}
_LEXICON = {phrase: tuple(concepts.split()) for concepts, text in _PHRASES.items() for phrase in text.split()}
CONCEPTS = frozenset(concept for concepts in _LEXICON.values() for concept in concepts)
TAXES = frozenset(
    {"cgst", "sgst", "igst", "utgst", "pst", "qst", "tps", "tvq"}
)  # a field may name one, so they stay apart
_SHORTEST_MISREAD, _LONGEST_PHRASE = 5, 4  # in letters, and in words
_FILLERS = frozenset("the a an of on in at to for is as or and s de du la le el di del da der die das van".split())  # noqa: SIM905
_WORD = re.compile(r"[#%\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")

LEGAL_FORM = re.compile(
    r"(?i)(?:\b(?:ltd|limited|llc|llp|plc|plt|inc|corp|corporation|co(?!\W*(?:no|reg))|company|pty|pte|gmbh|ag|kg|ohg"
    r"|sarl|sas|s\.?a|s\.?l|s\.?r\.?l|s\.?p\.?a|lda|ltda|b\.?v|n\.?v|ab|a/s|aps|oy|z o\.o|s/b|berhad|tbk"
    r"|enterprises?|trading|group|partners|sons)\b|bhd\b|sdn\b|株式会社|有限公司)\.?"
)
STREET = re.compile(
    r"(?i)\b(?:street|st|road|rd|avenue|ave?|lane|drive|way|boulevard|blvd|square|place|park|floor|flr|level|suite|unit"
    r"|lot|block|building|box|rue|chemin|quai|calle|avenida|avda|plaza|paseo|via|viale|corso|piazza|rua|ul|jalan|jln?"
    r"|lorong)\b|(?:stra(?:ss|ß)e|str\.|weg|platz|allee|gasse|straat|laan|gracht|kade|gatan|vägen|vej|gade|veien)(?!\w)"
)


def folded(text: str) -> str:
    """In lower case, and without accents."""
    plain = unicodedata.normalize("NFKD", text.casefold().replace("n°", "no "))
    return "".join(char for char in plain if not unicodedata.combining(char)).translate(str.maketrans("øłæ", "ola"))


@functools.lru_cache(maxsize=20_000)
def letters_and_digits(text: str) -> str:
    """In lower case, and with their combining marks, which in many scripts are vowels."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return "".join(char for char in plain if unicodedata.category(char)[0] in "LMN")


@functools.lru_cache(maxsize=20_000)
def concepts_in(text: str) -> tuple[str, ...]:
    """In order. The longest phrase wins, so that `sub total` is no total."""
    words, found = _WORD.findall(folded(_legible(text))), list[str]()
    while words:
        length = next((n for n in range(min(_LONGEST_PHRASE, len(words)), 1, -1) if "".join(words[:n]) in _LEXICON), 1)
        found += _meaning("".join(words[:length]))
        del words[:length]
    for qualifier in {"inclusive", "subtotal"}.intersection(found):  # "Total including tax" is no tax
        at = found.index(qualifier)
        found[at:] = [concept for concept in found[at:] if concept != "tax"]
    return tuple(found)


def _legible(text: str) -> str:
    """Parts words that OCR ran together, and undoes its commonest slips within a word."""
    text = re.sub(r"(?<=[A-Za-z]{2})[01](?!\d)", lambda found: "ol"[int(found[0])], text)
    return re.sub("(?<=[a-z]{3})(?=[A-Z]{2}|[A-Z][a-z])", " ", text)


def _meaning(word: str) -> tuple[str, ...]:
    if word in _LEXICON or word in _FILLERS:
        return _LEXICON.get(word, ())
    for at in range(len(word) - 2, 2, -1):  # a compound, or two words that OCR ran together
        first, second = _LEXICON.get(word[:at]) or _LEXICON.get(word[:at].removesuffix("s")), _LEXICON.get(word[at:])
        if first and second:
            return first + second
    return next(filter(None, map(_misread().get, _with_a_gap(word))), (word,))


@functools.cache
def _misread() -> dict[str, tuple[str, ...]]:
    return {gapped: concepts for phrase, concepts in _LEXICON.items() for gapped in _with_a_gap(phrase)}


def _with_a_gap(word: str) -> list[str]:
    """The word with each letter blanked in turn. Of a short word only the thin letters, which OCR confuses."""
    places = [at for at, letter in enumerate(word) if len(word) > _SHORTEST_MISREAD + 1 or letter in "il"]
    return [f"{word[:at]}_{word[at + 1 :]}" for at in places] if len(word) >= _SHORTEST_MISREAD else []
