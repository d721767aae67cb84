"""Gives each case in reference/ that lacks it the text of its ids, from the checkpoint's tokenizer in transformers.

Run it after the other makers. It imports nothing of sparkvlm.
"""

import json
from pathlib import Path

import transformers as tf

for path in sorted(Path(__file__).parent.glob("reference/*/checkpoint/tokenizer.json")):
    listing = path.parents[1] / "cases.json"
    data = json.loads(listing.read_text(encoding="utf-8"))
    if lacking := [case for case in data.get("cases", ()) if "greedy_ids" in case and "greedy_text" not in case]:
        words = tf.AutoTokenizer.from_pretrained(path.parent)
        for case in lacking:
            stops = case.get("options", {}).get("eos_token_id", ())
            said = [token for token in case["greedy_ids"] if token not in stops]
            case["greedy_text"] = words.decode(said, skip_special_tokens=True)
        listing.write_text(json.dumps(data), encoding="utf-8")
