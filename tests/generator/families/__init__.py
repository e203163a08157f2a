"""One module a family. Every form that a module declares belongs to its family."""

from tests.generator.families import (
    assignment,
    branches,
    callees,
    carried,
    comprehensions,
    constants,
    effects,
    exits,
    growing,
    independent,
    indexing,
    meanings,
    near_misses,
    nested,
    python,
    reductions,
    while_loops,
)
from tests.generator.form import Form

FAMILIES = {
    module.__name__.rpartition(".")[2]: [
        value for value in vars(module).values() if isinstance(value, Form)
    ]
    for module in (
        independent,
        branches,
        constants,
        carried,
        while_loops,
        reductions,
        assignment,
        indexing,
        nested,
        exits,
        comprehensions,
        callees,
        python,
        meanings,
        effects,
        growing,
        near_misses,
    )
}
