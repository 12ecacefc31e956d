"""Share outcomes between sheets, add parts and indexes, and relabel the stand-in's hosts."""

import sqlalchemy as sa
from alembic import op

from opmatrix.store.sqlite.rows import content_id

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.get_bind().connection.create_function("content_id", 1, content_id)
    for name in ("sheets", "sightings", "snippets"):
        op.rename_table(name, f"old_{name}")
    _create_tables()
    for statement in (
        "INSERT OR IGNORE INTO sightings SELECT content_id(times), times FROM old_sightings",
        "INSERT OR IGNORE INTO snippets SELECT content_id(scripts), scripts FROM old_snippets",
        "INSERT OR IGNORE INTO outcomes SELECT content_id(outcomes), outcomes FROM old_sheets",
        """
        INSERT INTO sheets SELECT
            setting_id, probe, '', probe_hash, content_id(times), content_id(outcomes), content_id(scripts),
            about, NULL
        FROM old_sheets
        JOIN old_sightings ON old_sightings.id = sightings_id
        JOIN old_snippets ON old_snippets.id = snippets_id
        """,
        "UPDATE OR IGNORE settings SET macos = '15' WHERE chip = 'simulated' AND macos = '13'",
        "UPDATE OR IGNORE settings SET chip = 'emulated' WHERE chip = 'simulated' AND evidence = 'emulated'",
    ):
        op.execute(statement)
    for name in ("sheets", "sightings", "snippets"):
        op.drop_table(f"old_{name}")


def _create_tables() -> None:
    op.create_table("sightings", sa.Column("id", sa.Integer, primary_key=True), *_texts("times"))
    op.create_table("outcomes", sa.Column("id", sa.Integer, primary_key=True), *_texts("json"))
    op.create_table(
        "snippets",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("scripts", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "sheets",
        _reference("setting_id", "settings"),
        *_texts("probe", "part", "probe_hash"),
        *(_reference(f"{table}_id", table) for table in ("sightings", "outcomes", "snippets")),
        *_texts("about"),
        sa.Column("current_id", sa.Integer, sa.ForeignKey("outcomes.id")),
    )
    op.create_index("sheets_by_probe", "sheets", ["setting_id", "probe", "part"])
    op.create_index("sheets_by_outcomes", "sheets", ["outcomes_id", "setting_id", "probe"])
    op.create_table(
        "mentions",
        *_texts("name", "role"),
        _reference("outcomes_id", "outcomes"),
        sa.PrimaryKeyConstraint("name", "role", "outcomes_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "names",
        *_texts("probe", "rank", "apis", "ordinary_apis"),
        sa.PrimaryKeyConstraint("probe"),
        sqlite_with_rowid=False,
    )


def _texts(*names: str) -> "list[sa.Column[str]]":
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _reference(name: str, table: str) -> "sa.Column[int]":
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False)
