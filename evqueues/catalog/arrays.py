"""Many values as one parameter of a statement.

`in_` makes a parameter of each value, and so a new statement for the database to parse with each length.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Select,
    Text,
    cast,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import UserDefinedType

_TEXTS = ARRAY(Text)


class _Values(UserDefinedType[Any]):
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any] | None:
        """PostgreSQL has arrays, and stores some text with escapes."""
        if dialect.name == "sqlite":
            return json.dumps
        return _TEXTS.dialect_impl(dialect).bind_processor(dialect)


class _OneOf(FunctionElement[bool]):
    inherit_cache = True


@compiles(_OneOf)
def _compile(element: _OneOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"({column} IN (SELECT value FROM json_each({values})))"
    return f"({column} = ANY({values}))"


_VALUES = _Values()


def one_of(column: ColumnElement[Any], values: Iterable[int] | Iterable[str]) -> ColumnElement[bool]:
    return _OneOf(column, BindParameter(None, list(values), _VALUES, unique=True))


def each_of(db: Connection, texts: Sequence[str]) -> Select[Any]:
    """A row for each, to insert."""
    if db.dialect.name == "sqlite":
        # Without a WHERE, SQLite takes an ON CONFLICT that follows for part of a join.
        return select(func.json_each(literal(texts, _VALUES)).table_valued("value").c.value).where(true())
    return select(func.unnest(literal(texts, _TEXTS)))


def as_rows(columns: Sequence[Column[Any]], rows: Sequence[Sequence[Any]]) -> Select[Any]:
    """The rows, with these columns' names and types, on PostgreSQL, which would plan and tally a statement for each.

    Each column is one array of text, as a list may mix types.
    """

    def unnested(column: Column[Any], values: Sequence[Any]) -> Any:
        written = json.dumps if isinstance(column.type, JSON) else str
        texts = [None if value is None else written(value) for value in values]
        return cast(func.unnest(literal(texts, _TEXTS)), column.type).label(column.name)

    return select(*map(unnested, columns, zip(*rows, strict=True)))
