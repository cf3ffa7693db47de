"""Spares Dagster's SQLite storage its repeated work while the command runs. That halves the cost of a run.

For each query, Dagster makes an engine, compiles the statement, opens the database, and syncs it on
closing; and it imports its migrations twice for each database.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self, cast

import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage


class _KeptPool(sqlalchemy.QueuePool):
    """Outlives `Engine.dispose`, which Dagster calls after each query."""

    def dispose(self) -> None:
        pass

    def recreate(self) -> Self:
        return self

    def close(self) -> None:
        super().dispose()


@contextmanager
def kept_connections() -> Iterator[None]:
    engines: dict[str, sqlalchemy.Engine] = {}
    scripts: dict[str, ScriptDirectory] = {}
    find_scripts = ScriptDirectory.from_config

    def engine_for(url: str, **options: Any) -> sqlalchemy.Engine:
        if url not in engines:
            engines[url] = engine = sqlalchemy.create_engine(url, **options | {"poolclass": _KeptPool})
            # With Dagster's write-ahead log, this risks only the last events, and only if the power fails.
            sqlalchemy.event.listen(engine, "connect", lambda database, _: database.execute("PRAGMA synchronous=1"))
            stack.callback(cast(_KeptPool, engine.pool).close)
        return engines[url]

    def scripts_for(config: Any) -> ScriptDirectory:
        return scripts.setdefault(config.get_main_option("script_location"), find_scripts(config))

    with ExitStack() as stack:
        for owner, name, stand_in in (
            (sqlite_event_log, "create_engine", engine_for),
            (sqlite_run_storage, "create_engine", engine_for),
            (ScriptDirectory, "from_config", scripts_for),
        ):
            if name in vars(owner):  # Without it, Dagster works as it is shipped.
                stack.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, stand_in)
        yield
