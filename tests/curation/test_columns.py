import random

import numpy as np
import pytest

from wdsbuild.curate.columns import holds, numbers
from wdsbuild.curate.expression import Expression, Term
from wdsbuild.errors import BadData

VALUES = {
    "n": [0, 1, -3, 7, None],
    "big": [2**53, 2**53 + 1, 5],
    "meta.x": [0.0, 0.5, -1.25, 1e-300, None, float("nan")],
    "ok": [True, False, None],
    "lang": ["en", "10", "", "false", "2024-03-05", None],
}
LEAVES = [*VALUES, "n", "meta.x", "0", "1", "0.5", "9007199254740992", "none", "true", '"en"', '"2024-01-01"']
SHAPES = [
    *(f"({{}} {sign} {{}})" for sign in ("+", "-", "/", "<", "<=", ">", ">=", "==", "!=", "and", "or", "//")),
    *("({} * 2)", "(not {})", "(-{})", "({} is none)", "({} is defined)", "({} < {} <= {})", "({} if {} else {})"),
    *("({} in [1, 'en'])", "({}|default(2))", "({} if {})", "({} == none)", "({} != none)"),
]


def any_expression(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES)
    return rng.choice(SHAPES).format(*(any_expression(rng, depth - 1) for _ in range(3)))


def test_columns_give_what_each_document_does():
    rng = random.Random(0)
    for _ in range(400):
        expression = Expression(any_expression(rng, rng.randint(1, 3)))
        documents = [{name: rng.choice(values) for name, values in VALUES.items()} for _ in range(6)]
        columns = {name: np.array([one[name] for one in documents], object) for name in VALUES}
        truths = holds(expression, columns, len(documents))
        floats = numbers(expression, columns, len(documents))
        for index, document in enumerate(documents):
            try:
                value = expression.evaluate(document, lambda value: value)
            except BadData:
                assert index in truths.faults and index in floats.faults, expression.text
                continue
            assert index not in truths.faults and truths.values[index] == bool(value), expression.text
            if isinstance(value, int | float):
                assert floats.values[index] == float(value), expression.text


@pytest.mark.parametrize("text", ['score > 0.5 and lang == "en"', "3 if score * 2 > 1 or score is none else 0.5"])
def test_jinja_is_not_asked_about_each_document(text, monkeypatch):
    calls = []
    call = Term.__call__
    monkeypatch.setattr(Term, "__call__", lambda *arguments: calls.append(1) or call(*arguments))
    columns = {"score": np.linspace(0, 1, 1000).astype(object), "lang": np.array(["en", "de"] * 500, object)}
    assert holds(Expression(text), columns, 1000).values.sum() in (250, 1000)
    assert len(calls) <= 2
