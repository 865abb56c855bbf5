"""A scoring graph as one query. A value that is used more than once becomes a column of an intermediate stage."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp, parse_one

from leastwise.errors import LeastwiseError
from leastwise.serialization.scoring.expression import CONDITIONS, Expression, Value, walk_expressions
from leastwise.serialization.sql.dialects import SqlDialect
from leastwise.serialization.sql.translation import SOURCE_ALIAS, Translator, Tree, quote_identifier

_MAX_DEPTH = 40
_MAX_DEPENDENCIES = 64  # a wider expression becomes a column, so that later stages need not carry what it reads
_STAGE_GROUP_SIZE = 400  # after this many columns, further ones start in a new stage


@dataclass(frozen=True, eq=False)
class _Fragment:
    tree: Tree
    dependencies: frozenset[int] = frozenset()  # the indices of the intermediate columns that it reads
    depth: int = 0


@dataclass(eq=False)
class _IntermediateColumn:
    name: str
    tree: Tree
    stage: int
    last_reading_stage: int = 0


@dataclass(eq=False)
class _Plan:
    """The intermediate columns of some outputs."""

    translator: Translator
    columns: list[_IntermediateColumn] = field(default_factory=list)
    first_open_stage: int = 0
    stage_count: int = 0

    def translate_outputs(self, outputs: Sequence[Value]) -> list[Tree]:
        expressions = list(walk_expressions(outputs))
        use_counts = Counter([*outputs, *(operand for parent in expressions for operand in parent.operands)])
        use_counts.update(parent.operands[0] for parent in expressions if parent.operation in ("select", "match"))
        fragments: dict[Expression, _Fragment] = {}

        def get_fragment(value: Value, is_condition: bool = False) -> _Fragment:
            if not isinstance(value, Expression):
                return _Fragment(exp.convert(bool(value)) if is_condition else self.translator.build_constant(value))
            fragment = fragments[value]
            if use_counts[value] == 1:
                return fragment
            return _Fragment(fragment.tree.copy(), fragment.dependencies, fragment.depth)

        for expression in expressions:
            parts = [
                get_fragment(operand, expression.operation in ("both", "either")) for operand in expression.operands
            ]
            fragment = _Fragment(
                self.translator.build_operation(expression, [part.tree for part in parts]),
                frozenset().union(*(part.dependencies for part in parts)),
                1 + max((part.depth for part in parts), default=0),
            )
            is_shared = use_counts[expression] > 1 and expression.operation not in CONDITIONS
            is_large = fragment.depth > _MAX_DEPTH or len(fragment.dependencies) > _MAX_DEPENDENCIES
            fragments[expression] = self._add_column(fragment) if is_shared or is_large else fragment
        results = [get_fragment(output) for output in outputs]
        self._record_reads((index for result in results for index in result.dependencies), self.stage_count)
        return [self.translator.cast_to_double(result.tree) for result in results]

    def _add_column(self, fragment: _Fragment) -> _Fragment:
        index = len(self.columns)
        if index % _STAGE_GROUP_SIZE == 0:
            self.first_open_stage = self.stage_count
        stage = max([self.first_open_stage, *(self.columns[other].stage + 1 for other in fragment.dependencies)])
        self._record_reads(fragment.dependencies, stage)
        self.columns.append(_IntermediateColumn(f"_lw_{index}", fragment.tree, stage))
        self.stage_count = max(self.stage_count, stage + 1)
        return _Fragment(exp.column(self.columns[index].name), frozenset({index}))

    def _record_reads(self, indices: Iterable[int], stage: int) -> None:
        for index in indices:
            self.columns[index].last_reading_stage = max(self.columns[index].last_reading_stage, stage)

    def list_definitions(self, stage: int) -> list[Tree]:
        columns = (column for column in self.columns if column.stage == stage)
        return [exp.Alias(this=column.tree, alias=exp.to_identifier(column.name)) for column in columns]

    def list_carried(self, stage: int) -> list[Tree]:
        return [exp.column(c.name) for c in self.columns if c.stage < stage < c.last_reading_stage]


def format_query(outputs: Mapping[str, Value], table_path: Sequence[str], dialect: SqlDialect) -> str:
    """Return the query of every column of the table and then `outputs`. `table_path` ends with the table's name."""
    parts = dict(zip(("this", "db", "catalog"), map(quote_identifier, reversed(table_path)), strict=False))
    build_query = _build_correlated_query if dialect.exclusion is None else _build_staged_query
    query = build_query(outputs, _alias_as_source(exp.Table(**parts)), Translator(dialect))
    return query.sql(dialect=dialect.name, copy=False)


def _alias_as_source(table: Tree) -> Tree:
    table.set("alias", exp.TableAlias(this=exp.to_identifier(SOURCE_ALIAS)))
    return table


def _build_stage_table(stage: int) -> Tree:
    return exp.Table(this=exp.to_identifier(f"_lw_stage_{stage}"))


def _build_select(columns: list[Tree], table: Tree = None, stages: Sequence[Tree] = ()) -> Tree:
    query = exp.Select(expressions=columns)
    for index, stage in enumerate(stages):
        query.with_(_build_stage_table(index).name, stage, copy=False)
    return query if table is None else query.from_(table, copy=False)


def _name_outputs(names: Iterable[str], trees: Iterable[Tree]) -> list[Tree]:
    return [exp.Alias(this=tree, alias=quote_identifier(name)) for name, tree in zip(names, trees, strict=True)]


def _build_staged_query(outputs: Mapping[str, Value], table: Tree, translator: Translator) -> Tree:
    """Each stage adds columns to the table, and the last excludes them."""
    plan, stages = _Plan(translator), []
    trees = plan.translate_outputs(list(outputs.values()))
    for stage in range(plan.stage_count):
        stages.append(_build_select([exp.Star(), *plan.list_definitions(stage)], table))
        table = _alias_as_source(_build_stage_table(stage))
    star: Tree = exp.Star(except_=[exp.column(column.name) for column in plan.columns])
    if translator.dialect.exclusion == "by_predicate":
        # DuckDB would rename an output, not the table's column of the same name.
        names = [*outputs, *(column.name for column in plan.columns)]
        star = parse_one("COLUMNS(lambda c: NOT LOWER(c) IN (''))", dialect="duckdb")
        star.find(exp.In).set("expressions", [exp.Literal.string(name.lower()) for name in names])
    return _build_select([star, *_name_outputs(outputs, trees)], table, stages)


def _build_correlated_query(outputs: Mapping[str, Value], table: Tree, translator: Translator) -> Tree:
    trees = [_build_scalar_subquery(output, translator) for output in outputs.values()]
    return _build_select([exp.Star(), *_name_outputs(outputs, trees)], table)


def _build_scalar_subquery(output: Value, translator: Translator) -> Tree:
    plan, stages, table = _Plan(translator), [], None
    (tree,) = plan.translate_outputs([output])
    for stage in range(plan.stage_count):
        columns, dialect = [*plan.list_carried(stage), *plan.list_definitions(stage)], translator.dialect
        if len(columns) > dialect.max_columns:
            raise LeastwiseError(
                f"This model needs {len(columns):,} intermediate columns, and {dialect.name} allows "
                f"{dialect.max_columns:,}. Export a model with fewer terms, or to DuckDB."
            )
        # An OFFSET stops the planner from inlining the stage, which would expand shared values exponentially.
        stages.append(_build_select(columns, table).limit(1, copy=False).offset(0, copy=False))
        table = _build_stage_table(stage)
    return exp.Subquery(this=_build_select([tree], table, stages)) if stages else tree
