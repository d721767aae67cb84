"""Writes sparkvlm/questions/cldr.json: the words that stand beside printed numbers, dates and times.

They come from the Unicode CLDR, through babel. Loading this many locales takes seconds, so it is not left to a worker.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from babel import Locale, UnknownLocaleError, localedata
from babel.core import get_global
from babel.numbers import get_currency_precision, get_decimal_symbol, get_territory_currencies

from sparkvlm.questions.printed import lowered, normalised

TARGET = Path(__file__).parents[1] / "sparkvlm" / "questions" / "cldr.json"
# Month names come only from these. So do short Latin words, which in other languages would too often be false friends.
MAIN = (
    *("en", "en_GB", "en_IN", "af", "ar", "ar_SY", "bg", "bn", "ca", "cs", "da", "de", "de_AT", "el", "es", "es_MX"),
    *("et", "fa", "fi", "fil", "fr", "fr_CA", "he", "hi", "hr", "hu", "id", "is", "it", "lt", "lv", "ms", "nb", "nl"),
    *("pl", "pt", "pt_PT", "ro", "ru", "sk", "sl", "sr", "sr_Latn", "sv", "sw", "th", "tr", "uk", "ur", "vi"),
    *("ar_DZ", "ar_MA", "es_PE"),
)
LOCALES = [
    Locale.parse(name) for name in localedata.locale_identifiers() if name in MAIN or not re.search("_[A-Z0-9]+$", name)
]


def is_telling(word, locale):
    return bool(word) and not re.search(r"\d", word) and (str(locale) in MAIN or len(word) > 3 or not word.isascii())


def months(names):
    found = defaultdict(set)
    for locale in map(Locale.parse, names):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for month, name in locale.months[context][width].items():
                    word = re.sub(r"^(de |d')|[.\u0970\u05f3]", "", lowered(normalised(name)))
                    for prefix in ("", "\u05d1") if locale.language == "he" else ("",):  # Hebrew's "in March"
                        found[prefix + word].add(month)
    return {word: numbers for word, numbers in found.items() if not re.search(r"[\d ]", word)}


def scales():
    """What stands before and after the digits of a short number, as in `2 Mio.`"""
    before, after = set(), set()
    for locale in LOCALES:
        for form in ("short", "long"):
            for patterns in locale.compact_decimal_formats.get(form, {}).values():
                for pattern in patterns.values():
                    for words, text in ((before, pattern.prefix[0]), (after, pattern.suffix[0])):
                        word = lowered(normalised(text)).replace("'", "").strip(" .")
                        words.update(
                            [word] if "0" in pattern.pattern and is_telling(text.strip(), locale) and word else []
                        )
    return {"scales_before": {word for word in before if len(word) > 2 and word != "vote"}, "scales_after": after}


def periods():
    """The hours that each word for a part of the day covers."""
    found = defaultdict(set)
    for locale in LOCALES:
        hours = {"am": range(12), "pm": range(12, 24)}
        for period, rules in locale.day_period_rules.get(None, {}).items():
            for rule in rules:
                start, stop = (rule.get(end, rule.get("at")) // 3600 for end in ("from", "before"))
                hours[period] = [hour % 24 for hour in range(start, stop + 24 * (stop < start) + (stop == start))]
        hours.pop("noon", None)  # 12:00 needs no word
        for context, width in itertools.product(("format", "stand-alone"), ("wide", "abbreviated", "narrow")):
            for period, name in locale.day_periods[context][width].items():
                word = lowered(normalised(name))
                is_usual = (context == "format" and width != "narrow") or len(word) > 3
                if (
                    is_usual
                    and period in hours
                    and is_telling(word, locale)
                    and not re.fullmatch(r"[ap]\.? ?m\.?", word)
                ):
                    found[word].update(hours[period])
    return found


def rare_markers():
    """Words for AM and PM that are too short for `periods`."""
    names = (locale.day_periods["format"]["abbreviated"].get(half, "") for locale in LOCALES for half in ("am", "pm"))
    return {name for name in names if re.fullmatch("[A-Z]{2}|[A-Z][A-Za-z]{2}", name)} - {"Sub", "TO"}


def zone_words():
    """The words that recur in the names of time zones, such as `standard` and `time`."""
    found = set()
    for locale in LOCALES:
        names = [name for zone in locale.meta_zones.values() for name in zone.get("long", {}).values()]
        counts = Counter(word for name in names for word in set(re.split(r"[ ,()-]+", lowered(normalised(name)))))
        found |= {word for word, count in counts.items() if count > max(20, len(names) / 8) and len(word) > 2}
    return found - {"dal", "del", "delle", "des", "din", "eur", "for", "normal", "tag"}  # too common elsewhere


def currencies():
    """For each code and symbol, the decimal separators where it is at home, and its numbers of decimals."""
    found = defaultdict(lambda: {"points": set(), "places": set()})
    for territory in get_global("territory_currencies"):
        try:
            home = Locale.parse(f"und_{territory}")
        except (UnknownLocaleError, ValueError):
            home = Locale("en")
        for code in get_territory_currencies(territory):
            if code[:2] != territory and code != "EUR" and code[0] != "X":
                continue
            places = 0 if code in ("IDR", "COP") else get_currency_precision(code)  # their cents are long out of use
            for mark in {code, *(locale.currency_symbols.get(code, code) for locale in (home, Locale("en")))}:
                entry = found[normalised(mark).strip(".").rpartition(" ")[2] or code]
                entry["points"].add(get_decimal_symbol(home))
                entry["places"].add(places)
    return found


def main():
    tables = {
        "currencies": currencies(),
        "months": months(name for name in MAIN if name != "hr"),
        "croatian_months": months(["hr"]),
        "periods": periods(),
        "rare_markers": rare_markers(),
        "zone_words": zone_words(),
        **scales(),
    }
    lines = (
        f'"{name}": {json.dumps(table, ensure_ascii=False, sort_keys=True, default=sorted)}'
        for name, table in tables.items()
    )
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
