"""Which keys are to be answered, and which rows may be replaced. Spark and SQLite both run this SQL.

`{input}` has `_job_key` and `_job_version`, and after REASONS also `_job_reason`. `{output}` has these columns
for each row of the output:

    _job_key, _job_version as in the input
    page                   the page number, if a key can have several rows
    file                   the file that holds the row
    micros                 when it was answered, or 0
    state, kind            its `sparkvlm_state` and `error_kind`
    filled                 a bit mask of the answers that it has; a failed row can still have some
    redo                   1 if the user asked to redo it, or 0
"""

from sparkvlm.core.errors import CHANCE_ERRORS, TRANSIENT_ERRORS
from sparkvlm.jobs.columns import DONE, RETRY
from sparkvlm.jobs.versions import EDITED, IMAGE_HASH, UNSEEN

# Why a key is to be answered. AGAIN is for one that had a transient error.
NEW, CHANGED, REDO, AGAIN = "new", "changed", "redo", "again"
BITS = 63  # usable bits in `filled`


def _without_image_hash(version: str) -> str:
    return f"SUBSTR({version}, 1, INSTR({version} || '{IMAGE_HASH}', '{IMAGE_HASH}') - 1)"


# A row is stale if its key was answered again later, or if it is a second copy in another file. A killed job
# leaves such rows in an output of format 1 or 2.
RANKED = """
    SELECT *, CASE
        WHEN micros < MAX(micros) OVER (PARTITION BY _job_key) THEN 1
        WHEN file < MAX(file) OVER (PARTITION BY _job_key, page, micros) THEN 1
        ELSE 0 END AS stale
    FROM {output}
"""

# The input's keys, with `_job_reason` (null if the key is done), `_job_last_version` (its version in the output), and
# two counts of its rows in the output, which are null if it has none: the stale ones, and those without a version.
# `{join}` is LEFT, or FULL to add a row with a null key for each key that is gone from the input.
# `{redo_doubled}` is 1 for an output that cannot drop stale rows by itself, and otherwise 0.
REASONS = f"""
    SELECT i.*, CASE WHEN o._job_version NOT LIKE '{EDITED}%' THEN o._job_version END AS _job_last_version, CASE
        WHEN i._job_key IS NULL THEN NULL
        WHEN o._job_key IS NULL THEN '{NEW}'
        WHEN o._job_version LIKE '{EDITED}%' THEN '{CHANGED}'
        WHEN CASE WHEN i._job_version LIKE '%{UNSEEN}'
            THEN INSTR(o._job_version, REPLACE(i._job_version, '{UNSEEN}', '')) <> 1
            ELSE {_without_image_hash("o._job_version")} <> {_without_image_hash("i._job_version")}
            END THEN '{CHANGED}'
        WHEN o.redo = 1 THEN '{REDO}'
        WHEN o.again = 1 THEN '{AGAIN}'
        END AS _job_reason, o.stale AS _job_stale, o.unversioned AS _job_unversioned
    FROM {{input}} i {{join}} JOIN (
        SELECT _job_key, MAX(CASE WHEN stale = 0 THEN _job_version END) AS _job_version,
            MAX(CASE WHEN stale = 0 THEN redo END) AS redo,
            MAX(CASE
                WHEN stale = 1 THEN {{redo_doubled}}
                WHEN state = '{RETRY}' OR kind IN {TRANSIENT_ERRORS} THEN 1 END) AS again,
            SUM(stale) AS stale, COUNT(CASE WHEN stale = 0 AND _job_version IS NULL THEN 1 END) AS unversioned
        FROM ({RANKED}) r GROUP BY _job_key
    ) o ON i._job_key = o._job_key
"""

# Whether the input's row `i` gives its version to the output's rows that have none.
GIVES_VERSION = f"COALESCE(i._job_reason, '{REDO}') = '{REDO}' AND i._job_version NOT LIKE '%{UNSEEN}'"

# The output's rows, with three more columns: `stale`; `gone`, if the input no longer has the key; and
# `first_version`, the input's version for a row that was written without one.
REVIEWED = f"""
    SELECT r.*, CASE WHEN i._job_key IS NULL THEN 1 ELSE 0 END AS gone, CASE
        WHEN r._job_version IS NULL AND r.stale = 0 AND {GIVES_VERSION} THEN i._job_version END AS first_version
    FROM ({RANKED}) r LEFT JOIN {{input}} i ON r._job_key = i._job_key
"""

# The keys that keep their old rows because their new ones failed. Here `{input}` holds a step's new rows,
# with `_job_reason`, `page`, `kind` and `filled`. `{redoing}` is 1 under `redo`, and otherwise 0.
#
# A transient error never replaces a key that was done. No other error replaces an answer to a page or a question
# either, unless the input has changed and itself caused the error: the old answer is then about something else.
KEPT = f"""
    SELECT DISTINCT n._job_key FROM (
        SELECT *,
            MAX(CASE WHEN kind IN {TRANSIENT_ERRORS} THEN 1 ELSE 0 END) OVER (PARTITION BY _job_key) AS transient,
            MAX(CASE WHEN kind IN {CHANCE_ERRORS} THEN 1 ELSE 0 END) OVER (PARTITION BY _job_key) AS by_chance
        FROM {{input}}
    ) n JOIN {{output}} o ON n._job_key = o._job_key
    WHERE n.kind IS NOT NULL AND (
        (n.transient = 1 AND o.state = '{DONE}') OR (
            (n.by_chance = 1 OR {{redoing}} = 1 OR n._job_reason <> '{CHANGED}')
            AND COALESCE(o.page = n.page, TRUE)
            AND (o.kind IS NULL OR (o.filled & n.filled) <> o.filled)
        )
    )
"""

# Two counts of the work list's keys: those whose rows were not written, and those that have stale rows.
AUDIT = f"""
    SELECT
        COUNT(CASE WHEN o._job_key IS NULL OR (i._job_reason IS NOT NULL AND o.micros < {{started}}) THEN 1 END),
        COUNT(CASE WHEN o.stale = 1 THEN 1 END)
    FROM {{input}} i LEFT JOIN (
        SELECT _job_key, MAX(micros) AS micros, MAX(stale) AS stale FROM ({RANKED}) r GROUP BY _job_key
    ) o ON i._job_key = o._job_key
"""
