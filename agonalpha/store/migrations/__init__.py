"""Alembic migrations of `run.db`."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from agonalpha.store.schema import REVISIONS


def upgrade(connection: Connection) -> None:
    """Bring the database to the newest revision, inside the caller's transaction."""
    current = text("SELECT version_num FROM alembic_version")
    if inspect(connection).has_table("alembic_version") and connection.scalar(current) == REVISIONS[-1]:
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
