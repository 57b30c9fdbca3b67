"""The values of a formula's factors, found by walking their checked trees."""

import ast
from typing import Any

import numpy as np

from ipjax.everyday.formulas import functions
from ipjax.everyday.formulas.factors import Factor, column_of
from ipjax.everyday.formulas.rows import Rows
from ipjax.everyday.formulas.values import Coded, Labels, Numbers

States = dict[ast.AST, functions.State]


class Evaluator:
    """`states` holds what each call learned from the data. It is filled once, and reused for new rows."""

    def __init__(self, rows: Rows, states: States) -> None:
        self.rows, self.states = rows, states

    def coded(self, factor: Factor) -> Coded:
        try:
            with np.errstate(all="ignore"):
                value = self._evaluate(factor.tree)
            if not isinstance(value, Coded):
                value = Numbers(self._column(functions.numeric(value))[:, None])
            if isinstance(value, Numbers):
                self._require_finite(value.values)
        except (ValueError, ArithmeticError, LookupError, AttributeError) as error:
            raise ValueError(f"cannot evaluate {factor.written}: {error}") from None
        return value

    def _column(self, values: np.ndarray) -> np.ndarray:
        if np.ndim(values) != 1:
            raise ValueError("it is one value, not a value for each row")
        return values

    def _require_finite(self, values: np.ndarray) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            faulty = np.flatnonzero(~finite.reshape(len(values), -1).all(1))
            fault = "undefined" if np.isnan(values[faulty[0]]).any() else "infinite"
            more = f", and is not finite in {len(faulty) - 1} more rows" * (len(faulty) > 1)
            raise ValueError(f"it is {fault} at position {self.rows.position(faulty[0])} (counting from 0){more}")

    def _evaluate(self, node: ast.AST) -> Any:
        if (column := column_of(node)) is not None:
            return self.rows.value(column)
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return functions.CONTRASTS[name]({}) if name in functions.CONTRASTS else functions.CONSTANTS[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._evaluate(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {self._evaluate(key): self._evaluate(value) for key, value in pairs if key}
            case ast.UnaryOp(op=operator, operand=operand):
                return self._arithmetic(operator, self._evaluate(operand))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._arithmetic(operator, self._evaluate(left), self._evaluate(right))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node)
        raise AssertionError(f"an unchecked node: {node}")

    def _arithmetic(self, operator: ast.AST, *operands: Any) -> Any:
        if isinstance(operator, ast.Eq | ast.NotEq):
            labels, other = sorted(operands, key=lambda operand: not isinstance(operand, Labels))
            if isinstance(labels, Labels):
                return _equal(labels, other) == isinstance(operator, ast.Eq)
        numbers = [functions.numeric(operand) for operand in operands]
        result = functions.OPERATORS[type(operator)](*numbers)
        if result.dtype == bool and result.ndim:  # a comparison would turn an undefined value into False
            for values in numbers:
                self._require_defined(values)
        return result

    def _require_defined(self, values: np.ndarray) -> None:
        self._require_finite(np.where(np.isnan(np.atleast_1d(values)), np.nan, 0))

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = [
            self._labels(argument) if name in functions.CATEGORICAL and not i else self._evaluate(argument)
            for i, argument in enumerate(node.args)
        ]
        keywords = {str(keyword.arg): self._evaluate(keyword.value) for keyword in node.keywords}
        try:
            return functions.FUNCTIONS[name](self.states.setdefault(node, {}), *arguments, **keywords)
        except TypeError as error:
            raise ValueError(f"{name}() does not take these arguments ({str(error).split('() ')[-1]})") from None

    def _labels(self, node: ast.AST) -> Any:
        if (column := column_of(node)) is not None:
            return self.rows.value(column, as_labels=True)
        value = self._evaluate(node)
        if isinstance(value, Labels):
            return value
        self._require_finite(self._column(functions.numeric(value)))
        levels, codes = np.unique(value, return_inverse=True)
        return Labels(
            codes, [int(level) if level.dtype != bool and not level % 1 else level.item() for level in levels]
        )


def _equal(labels: Labels, other: Any) -> np.ndarray:
    if isinstance(other, Labels):
        texts = [np.array(list(map(str, one.levels)), object)[one.codes] for one in (labels, other)]
        return np.equal(*texts).astype(bool)
    if np.ndim(other):
        raise ValueError("labels can be compared with a label or with other labels, not with numbers")
    return np.array([level == other or str(level) == str(other) for level in labels.levels])[labels.codes]
