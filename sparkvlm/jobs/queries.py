"""Which keys are to be answered, and which rows are out of date. Spark and SQLite both run this SQL.

`{input}` has `_job_key` and `_job_version`. `{output}` has a line for each row of the output:

    _job_key, _job_version   as in the input
    page                   what tells a key's rows apart, if anything does
    file                   where the row lies
    micros                 when it was answered, or 0
    state, kind            its `sparkvlm_state` and `error_kind`
    redo                   1 if the user picked it, or 0
"""

from sparkvlm.core.errors import TRANSIENT_ERRORS
from sparkvlm.jobs.columns import RETRY

# A row is stale if its key was answered again later, or if it is a second copy in another file.
RANKED = """
    SELECT *, CASE
        WHEN micros < MAX(micros) OVER (PARTITION BY _job_key) THEN 1
        WHEN file < MAX(file) OVER (PARTITION BY _job_key, page, micros) THEN 1
        ELSE 0 END AS stale
    FROM {output}
"""

# The input, with `_job_reason`: null for a key that is done, or else why it is to be answered;
# and with `_job_last_version`, the one that the output has.
# `{redo_doubled}` is 1 for an output that cannot drop stale rows by itself, and otherwise 0.
NEW, CHANGED, AGAIN = "new", "changed", "again"
UNSEEN = " (file not seen)"  # ends a version of which only the beginning is known, which is all that is compared
REASONS = f"""
    SELECT i.*, o._job_version AS _job_last_version, CASE
        WHEN o._job_key IS NULL THEN '{NEW}'
        WHEN o.again = 1 THEN '{AGAIN}'
        WHEN i._job_version LIKE '%{UNSEEN}' THEN CASE
            WHEN INSTR(o._job_version, REPLACE(i._job_version, '{UNSEEN}', '')) <> 1 THEN '{CHANGED}' END
        WHEN o._job_version <> i._job_version THEN '{CHANGED}'
        END AS _job_reason
    FROM {{input}} i LEFT JOIN (
        SELECT _job_key, MAX(CASE WHEN stale = 0 THEN _job_version END) AS _job_version, MAX(CASE
            WHEN stale = 1 THEN {{redo_doubled}}
            WHEN state = '{RETRY}' OR kind IN {TRANSIENT_ERRORS} THEN 1
            ELSE redo END) AS again
        FROM ({RANKED}) r GROUP BY _job_key
    ) o ON i._job_key = o._job_key
"""

# The output's rows, with `stale`, and with `gone` for those whose key has left the input.
REVIEWED = f"""
    SELECT r.*, CASE WHEN i._job_key IS NULL THEN 1 ELSE 0 END AS gone
    FROM ({RANKED}) r LEFT JOIN {{input}} i ON r._job_key = i._job_key
"""

# Of the work list's keys: those without their rows, and those with stale ones. `{input}` has `_job_reason` here.
AUDIT = f"""
    SELECT
        COUNT(CASE WHEN o._job_key IS NULL OR (i._job_reason IS NOT NULL AND o.micros < {{started}}) THEN 1 END),
        COUNT(CASE WHEN o.stale = 1 THEN 1 END)
    FROM {{input}} i LEFT JOIN (
        SELECT _job_key, MAX(micros) AS micros, MAX(stale) AS stale FROM ({RANKED}) r GROUP BY _job_key
    ) o ON i._job_key = o._job_key
"""
