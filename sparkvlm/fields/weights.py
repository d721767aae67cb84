"""What each piece of evidence counts for with no labels. A score is a log-odds against the field being absent."""

from __future__ import annotations

Features = dict[str, float]
WEIGHTS = {
    # Any field
    "candidate": -5,
    "caption": 8,
    "weak_caption": 4.5,
    "heading": -1.5,
    "rival_caption": -5,
    "wordy": -0.6,
    "illegible": -2,
    "unconverted": -1.5,
    "distinctive": 8.5,
    "others": -3,
    "invoice_caption": 1.5,
    "later": -0.7,
    # Amounts
    "final": 1.5,
    "whole": -2.5,
    "zero": -3,
    "negative": -1,
    "rate": -8,
    "mid_line": -2,
    "among_amounts": -2.5,
    "repeated": 1,
    "is_sum": 0.7,
    "paid_less_change": 4.5,
    "is_paid": 1.5,
    "superseded": -3,
    "in_summary": -3,
    "small": -3,
    "rounded": 10,
    "only_paid": 8,
    "in_column": -6,
    "in_item": -5.5,
    "part_of_sum": -8,
    # Dates and codes
    "other_date": -7,
    "with_clock": 1,
    "compact": -6,
    "glued": -1.5,
    "like_date": -6,
    "short": -2,
    "piece": -1.5,
    # Names and addresses
    "letterhead": 5.5,
    "legal_form": 3.5,
    "size": 1.5,
    "over_address": 2.5,
    "digits": -6,
    "keywords": -2.5,
    "more_lines": -2,
    "wrapped": 4,
    "remainder": -3,
    "remark": -2.5,
    "cut": -2,
    "tiny": -3,
    "like_address": -4,
    "street": 2,
    "postcode": 2.5,
    "starts_well": 2,
    "foreign_line": -6,
    "goes_on": -3,
    "began_earlier": -3.5,
    "after_postcode": -1.2,
    "leading_line": -2.5,
    "under_name": 1,
    "loose_line": -2,
    "is_caption": -8,
    "prose": -1.5,
}


def score(features: Features) -> float:
    return sum(WEIGHTS[name] * value for name, value in features.items())
