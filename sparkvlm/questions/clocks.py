"""Finds the time of day that is printed with a date, with its half of the day and its offset from UTC."""

from __future__ import annotations

import datetime
import re

from sparkvlm.questions.printed import cldr, first_phrase, last_phrase, lowered
from sparkvlm.questions.reasons import AMBIGUOUS, UNREADABLE, NoValue

_CLOCK = re.compile(
    r"(?<![\d:])(?P<hour>\d\d?)(?::(?=\d\d)|h(?=\d\d)| h (?=\d\d)| ?[時时시点點] ?)(?P<minute>\d\d?)"
    r"(?: ?[分분]| min\b)?(?:(?::|(?<=[分분n]) ?)(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?"
    r"(?: ?[秒초]| s\b)?)?(?![\d:]\d|\d)"
)
_OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?:[:.]?(?P<minutes>\d\d))?(?![\d:]|\.\d)"
_NAMED_OFFSET = re.compile(rf"(?<![A-Z])(?:UTC|GMT) ?{_OFFSET.replace(')(', ') ?(', 1)}", re.IGNORECASE)
# After a clock, or before it as in Chinese. A lone `-5` there is more likely part of something else.
_BARE_OFFSET = re.compile(rf"(?:(?<=\d)|(?<=\d[AP]M)|(?<=[ (\[])(?=\+|-\d\d:?\d\d))(?<!\0){_OFFSET}")
_RANGE = re.compile(r"(?<![\d:T])\d\d?:\d\d ?(?:[AP]M ?)?-\d\d?(?:[:.]\d\d)?$|\d-\d(?::\d\d)?$")  # 8:00-09:00
_AM_PM = re.compile(r"(?<![a-z])([ap])(?:\.? ?m\b\.?)")
_LONE_A_P = re.compile(r"([ap])\b")
_HOURS = {"a": range(12), "p": range(12, 24)}
_O_CLOCK = re.compile(r"(?:uhr|h|hrs?|uur|ч)\b\.? ?")
_ZONE_AFTER = re.compile(
    r"[ ,(\[\0]*(?!(?:UTC|GMT|AT|SAT)\b)((?:[A-Z]{1,4}T|MES?Z|[OW]ES?Z|MSK|WIB|WITA|H[AN][A-Z]|\u041c\u0421\u041a)\b"
    r"|[A-Z][a-z]+/[A-Z]\w+"
    r"|(?i:[\w -]{0,40}(?:zeit|tijd|tyd|tid|aeg|aika|idő)|eastern|central|pacific|mountain|[ecmp][sd]t|ces?t|sel?č)\b"
    r"|[\w ]{0,20}(?:时间|時間|標準時|표준시))"
)
_ZONE_BEFORE = re.compile(
    r"(\b(?:[A-Z]{1,2}[SD]T|[CEW]ET)|\w{2}(?:(?:标准|夏令)时间|標準時間?)"
    r"|(?:北京|日本|香港|台北)(?:时间|時間))[ )\]\0]*$"
)


def read_clock(rest: str, text: str) -> datetime.time:
    """The one time in `rest`, which is normalised and has a NUL for its date. `text` is for messages."""
    offsets, rest = _without_offsets(rest, text)
    times = set()
    for clock in _CLOCK.finditer(rest):
        before, after = rest[: clock.start()], rest[clock.end() :]
        if re.search(r"(?<![\d:])\d\d? ?(?:-|to) ?$", before):
            raise NoValue(AMBIGUOUS, f"{text!r} has several times of day.")
        hours, size = _part_of_day(lowered(before), lowered(after))
        if hours is None and int(clock["hour"]) <= 12 and first_phrase(after.lstrip(), cldr()["rare_markers"]):
            raise NoValue(AMBIGUOUS, f"{text!r} may be in the morning or the afternoon.")
        if not offsets and (zone := _zone(before, after[size:])):
            raise NoValue(AMBIGUOUS, f"The zone {zone} in {text!r} has no fixed offset. Read it as a STRING.")
        try:
            times |= _times(clock, hours, offsets or {datetime.timedelta()})
        except ValueError:
            raise NoValue(UNREADABLE, f"{text!r} has no real time of day.") from None
    if len(times) != 1:
        kind, amount = (AMBIGUOUS, "several possible times") if times else (UNREADABLE, "no time")
        raise NoValue(kind, f"{text!r} has {amount} of day.")
    return times.pop()


def _zone(before: str, after: str) -> str | None:
    """The name of a time zone beside the clock, or a word of it."""
    if found := _ZONE_AFTER.match(after) or _ZONE_BEFORE.search(before):
        return found[1]
    words = re.split(r"[ ,()\0-]+", after)[:7]
    return next((word for word in words if lowered(word) in cldr()["zone_words"]), None)


def _without_offsets(rest: str, text: str) -> tuple[set[datetime.timedelta], str]:
    offsets = set()
    for pattern in (_NAMED_OFFSET, _BARE_OFFSET):
        for found in pattern.finditer(rest):
            before = rest[: found.start()]
            follows_clock = _CLOCK.search(before[-24:])
            if pattern is _BARE_OFFSET and not (follows_clock or re.fullmatch(r"\+.*|-\d{4}", found[0])):
                continue
            hours, minutes = int(found["hours"]), int(found["minutes"] or 0)
            is_range = _RANGE.search(before + found[0])
            if is_range or hours > 14 or minutes not in (0, 30, 45):
                raise NoValue(AMBIGUOUS, f"{found[0]} in {text!r} is no clear offset from UTC. Read it as a STRING.")
            offsets.add(datetime.timedelta(hours=hours, minutes=minutes) * int(f"{found['sign']}1"))
            rest = before + " " * len(found[0]) + rest[found.end() :]
    return offsets, rest


def _part_of_day(before: str, after: str) -> tuple[set[int] | None, int]:
    """The hours that a word beside the clock allows, if there is one, and how much of `after` it takes."""
    periods, right, left = cldr()["periods"], after.lstrip(), before.rstrip()
    if unit := _O_CLOCK.match(right):
        right = right[unit.end() :]
    skipped = len(after) - len(right)
    if mark := _AM_PM.match(right) or _LONE_A_P.match(after):
        return set(_HOURS[mark[1]]), skipped + mark.end()
    if word := first_phrase(right, periods):
        is_preposition = len(word) <= 2 and word.isascii() and right[len(word) :].startswith(" \0")  # 4:05 em 17/03
        return set(range(24) if is_preposition else periods[word]), skipped + len(word)
    if mark := re.search(f"{_AM_PM.pattern}$", left):
        return set(_HOURS[mark[1]]), skipped
    word = last_phrase(left, periods)
    return (set(periods[word]) if word and word not in ("em", "sa", "ch") else None), skipped


def _times(clock: re.Match[str], allowed: set[int] | None, offsets: set[datetime.timedelta]) -> set[datetime.time]:
    hour = int(clock["hour"])
    hours = {hour} if allowed is None else ({hour} if hour > 12 else {hour % 12, hour % 12 + 12}) & allowed
    rest = int(clock["minute"]), int(clock["second"] or 0), int((clock["fraction"] or "").ljust(6, "0")[:6])
    return {datetime.time(hour, *rest, datetime.timezone(offset)) for hour in hours for offset in offsets}
