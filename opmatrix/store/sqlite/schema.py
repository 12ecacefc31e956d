"""The database's tables. A change here needs a migration in migrations/versions."""

from __future__ import annotations

from sqlalchemy import (
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

settings = Table(
    "settings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("stack", Text, nullable=False),
    Column("evidence", Text, nullable=False),
    Column("chip", Text, nullable=False),
    Column("gpu", Text, nullable=False),
    Column("macos", Text, nullable=False),
    Column("arch", Text, nullable=False),
    Column("metal", Text, nullable=False),
    Column("tensorflow", Text, nullable=False),
    Column("keras", Text, nullable=False),
    Column("packages", Text, nullable=False),
    Column("seen", Text, nullable=False),
    UniqueConstraint("stack", "evidence", "chip", "gpu", "macos", "arch", name="one_setting_a_place"),
)

# Sheets share the rows of the next three tables, each of which has a hash of its content as its id.
# The probes of a run have one list of times, so a night with no change adds next to nothing.
sightings = Table(
    "sightings", metadata, Column("id", Integer, primary_key=True), Column("times", Text, nullable=False)
)
snippets = Table(
    "snippets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("scripts", LargeBinary, nullable=False),
)
outcomes = Table(
    "outcomes", metadata, Column("id", Integer, primary_key=True), Column("json", Text, nullable=False)
)

sheets = Table(
    "sheets",
    metadata,
    Column("setting_id", Integer, ForeignKey("settings.id"), nullable=False),
    Column("probe", Text, nullable=False),
    Column("part", Text, nullable=False),
    Column("probe_hash", Text, nullable=False),
    Column("sightings_id", Integer, ForeignKey("sightings.id"), nullable=False),
    Column("outcomes_id", Integer, ForeignKey("outcomes.id"), nullable=False),
    Column("snippets_id", Integer, ForeignKey("snippets.id"), nullable=False),
    Column("about", Text, nullable=False),
    # Only the latest sheet of a history has this: the outcomes that are current.
    Column("current_id", Integer, ForeignKey("outcomes.id")),
    Index("sheets_by_probe", "setting_id", "probe", "part"),
    Index("sheets_by_outcomes", "outcomes_id", "setting_id", "probe"),
)

# The next two tables, and `current_id`, are worked out from the sheets, and again after each migration.
mentions = Table(
    "mentions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, primary_key=True),
    Column("outcomes_id", Integer, ForeignKey("outcomes.id"), primary_key=True),
    sqlite_with_rowid=False,
)
names = Table(
    "names",
    metadata,
    Column("probe", Text, primary_key=True),
    Column("rank", Text, nullable=False),
    Column("apis", Text, nullable=False),
    Column("ordinary_apis", Text, nullable=False),
    sqlite_with_rowid=False,
)

# What a machine ran itself. It is never exported.
done = Table(
    "done",
    metadata,
    Column("setting_id", Integer, ForeignKey("settings.id"), primary_key=True),
    Column("probe", Text, primary_key=True),
    Column("probe_hash", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    sqlite_with_rowid=False,
)

# Alembic's own table. A new database is made at the newest revision, without a migration.
version = Table("alembic_version", metadata, Column("version_num", String(32), primary_key=True))

# For other programs: one row for each case and setting.
CURRENT_RESULTS = """
CREATE VIEW current_results AS SELECT
    probe,
    json_extract(one_case.value, '$[0]') AS variant,
    json_extract(one_case.value, '$[1]') AS dtype,
    json_extract(one_case.value, '$[2]') AS mode,
    stack, metal, tensorflow, keras, evidence, chip, gpu, macos, arch,
    json_extract(outcome.value, '$.status') AS status,
    json_extract(outcome.value, '$.reason') AS reason,
    json_extract(outcome.value, '$.culprit') AS culprit,
    json_extract(outcome.value, '$.culprit_dtype') AS culprit_dtype,
    (SELECT group_concat(value, ' ') FROM json_each(outcome.value, '$.cpu_ops')) AS cpu_ops,
    (SELECT group_concat(value, ' ') FROM json_each(outcome.value, '$.gpu_ops')) AS gpu_ops,
    coalesce(json_extract(outcome.value, '$.flaky'), 0) AS flaky,
    json_extract(outcome.value, '$.message') AS message,
    json_extract(outcome.value, '$.metalfix.status') AS metalfix,
    json_extract(outcome.value, '$.metrics.gpu_step_ms') AS gpu_step_ms,
    json_extract(outcome.value, '$.metrics.cpu_step_ms') AS cpu_step_ms,
    EXISTS (
        SELECT 1 FROM json_each(about, '$.workarounds') AS workaround
        WHERE json_extract(workaround.value, '$.variant') = json_extract(one_case.value, '$[0]')
    ) AS is_workaround,
    coalesce(
        json_extract(outcome.value, '$.last_seen'), (SELECT max(value) FROM json_each(times))
    ) AS last_seen,
    json_extract(outcome.value, '$.later_error') AS later_error
FROM sheets
JOIN settings ON settings.id = setting_id
JOIN sightings ON sightings.id = sightings_id
JOIN outcomes ON outcomes.id = current_id
JOIN json_each(outcomes.json) AS outcome
JOIN json_each(outcome.value, '$.cases') AS one_case
"""
