"""The ledger's DuckDB file: the journal's rows as typed tables, and SQL over them."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_origin

import duckdb
from duckdb import DuckDBPyConnection as Connection

from rsi.core.errors import InputError
from rsi.core.files import check_format_version, write_atomically
from rsi.records.reader import DUCKDB_FILE, LedgerReader
from rsi.records.schema import FORMAT_VERSION, ROW_TYPES, LedgerRow, get_column_defaults

SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}
MAX_BATCH_BYTES = 4_000_000  # of JSON in one INSERT


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


def sync_to_duckdb(journal: LedgerReader, counts: dict[type[LedgerRow], int]) -> None:
    """Copy rows until each table has as many as `counts` gives. The file is locked only during this call."""
    path = journal.run_dir / DUCKDB_FILE
    if not path.exists():
        _create_database(path)
    with _connect() as db:
        _attach_database(db, path, "READ_WRITE")
        _check_journal_is_complete(db, journal)
        db.begin()
        if not _has_current_schema(db):  # the journal has every row, so the tables are filled again
            for table in _read_columns(db).keys() & {"format", *(row_type.table for row_type in ROW_TYPES)}:
                db.execute(f"DROP TABLE stored.{table}")
            _create_tables(db, "stored")
        for row_type, count in counts.items():
            _copy_rows(db, journal, row_type, "stored", count)
        db.commit()


def query(run_dir: Path, sql: str) -> QueryResult:
    """Run `sql` over every row so far. It cannot change the ledger."""
    with LedgerReader(run_dir) as journal, _connect() as db:
        try:
            _attach_database(db, journal.run_dir / DUCKDB_FILE, "READ_ONLY")
            is_usable = _has_current_schema(db)
        except duckdb.Error:  # another process has it open for writing
            is_usable = False
        if not is_usable:  # the journal has the same rows
            db.execute("DETACH DATABASE IF EXISTS stored; ATTACH ':memory:' AS stored")
            _create_tables(db, "stored")
        db.execute("CREATE SCHEMA recent; CREATE VIEW format AS FROM stored.format")
        _create_tables(db, "recent")
        for row_type in ROW_TYPES:
            _copy_rows(db, journal, row_type, "recent", journal.count(row_type))
            table = row_type.table
            db.execute(f"CREATE VIEW {table} AS FROM stored.{table} UNION ALL FROM recent.{table}")
        try:
            if result := db.execute(sql):
                return QueryResult([column[0] for column in result.description], result.fetchall())
        except duckdb.Error as error:
            raise InputError(f"SQL on {run_dir}: {error}") from error
        return QueryResult([], [])


def _connect() -> Connection:
    # By default DuckDB downloads any extension that a statement needs, and uses every core.
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def _create_database(path: Path) -> None:
    """Create the file atomically, since DuckDB cannot open one whose creation was interrupted."""
    with write_atomically(path) as temporary_path, _connect() as db:
        db.execute(f"ATTACH {_quote_path(temporary_path)} AS stored (STORAGE_VERSION 'v1.2.0')")
        db.begin()
        _create_tables(db, "stored")
        db.commit()
        db.execute("CHECKPOINT stored")  # closing would too, but reports no error if the disk is full


def _attach_database(db: Connection, path: Path, mode: str) -> None:
    db.execute(f"ATTACH {_quote_path(path)} AS stored (TYPE duckdb, {mode})")
    [(version,)] = db.execute("SELECT max(format_version) FROM stored.format").fetchall()
    check_format_version(path, version, FORMAT_VERSION)


def _read_columns(db: Connection) -> dict[str, list[str]]:
    """Return the column names of each stored table."""
    sql = "SELECT table_name, list(column_name ORDER BY column_index) FROM duckdb_columns()"
    return dict(db.execute(f"{sql} WHERE database_name = 'stored' AND schema_name = 'main' GROUP BY ALL").fetchall())


def _has_current_schema(db: Connection) -> bool:
    columns = _read_columns(db)
    return all(columns.get(row_type.table) == ["position", *row_type.model_fields] for row_type in ROW_TYPES)


def _check_journal_is_complete(db: Connection, journal: LedgerReader) -> None:
    """Raise `InputError` if a table has fewer rows in `journal` than in the DuckDB copy."""
    columns = _read_columns(db)
    for row_type in ROW_TYPES:
        if row_type.table in columns and _count_stored_rows(db, row_type) > journal.count(row_type):
            raise InputError(f"{journal.path}: has fewer {row_type.table} than {DUCKDB_FILE}, so restore it")


def _create_tables(db: Connection, schema: str) -> None:
    db.execute(f"CREATE TABLE {schema}.format AS SELECT {FORMAT_VERSION} AS format_version")
    for row_type in ROW_TYPES:
        columns = ", ".join(f'"{name}" {sql_type}' for name, sql_type in _get_column_types(row_type).items())
        db.execute(f"CREATE TABLE {schema}.{row_type.table} (position BIGINT, {columns})")


def _count_stored_rows(db: Connection, row_type: type[LedgerRow]) -> int:
    return int(db.execute(f"SELECT count(*) FROM stored.{row_type.table}").fetchall()[0][0])


def _copy_rows(db: Connection, journal: LedgerReader, row_type: type[LedgerRow], schema: str, last: int) -> None:
    """Copy the journal's rows that `stored` lacks, up to position `last`, to their table in `schema`."""
    after, defaults = _count_stored_rows(db, row_type), get_column_defaults(row_type)
    columns = ", ".join(
        f'coalesce("{name}", {duckdb.ConstantExpression(defaults[name])})' if name in defaults else f'"{name}"'
        for name in row_type.model_fields
    )
    limit = 20
    while after < last:
        bodies = [body for _, body in journal.read_json_rows(row_type, after, min(limit, last - after))]
        rows = f"SELECT unnest(generate_series({after + 1}, {after + len(bodies)})) AS position, unnest($1) AS body"
        parsed = f"SELECT position, unnest(from_json(body, '{json.dumps(_get_column_types(row_type))}')) FROM ({rows})"
        db.execute(f"INSERT INTO {schema}.{row_type.table} SELECT position, {columns} FROM ({parsed})", [bodies])
        after += len(bodies)
        limit = max(1, MAX_BATCH_BYTES * len(bodies) // sum(map(len, bodies)))


def _get_column_types(row_type: type[LedgerRow]) -> dict[str, str]:
    return {name: _get_sql_type(field.annotation) for name, field in row_type.model_fields.items()}


def _get_sql_type(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "VARCHAR"
    return next((name for scalar, name in SQL_TYPES.items() if annotation in (scalar, scalar | None)), "JSON")


def _quote_path(path: Path) -> str:
    """Return `path` as an SQL literal, since ATTACH takes no parameters."""
    return str(duckdb.ConstantExpression(str(path)))
