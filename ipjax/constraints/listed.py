"""Several sets, of any shapes, as the first axis of one result."""

import collections
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from ipjax.core.constraint import Constraint, Law, SampleKind, as_constraint
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, PyTree, is_traced

_NOT_ONE_SET = "these are the sets of a result: index it for one of them, or pass a list of sets"


class Member(NamedTuple):
    """What one set of the list has besides its numbers, and how its rows were estimated."""

    label: str
    structure: PyTree
    fields: tuple[str, ...]
    estimator: str
    why_not_recurrent: str | None


class Listed(Constraint):
    """The `constraint` of a result for a list of sets. A row that is taken from it has its own set again."""

    others: dict[str, Array]  # numbers besides b and the centre; like those, NaN where a set has none
    place: Array  # of each row's set in the list
    members: tuple[Member, ...] = field(static=True)

    name = "sets"

    def __init__(self, numbers: dict[str, Array], place: Array, members: tuple[Member, ...]) -> None:
        self.b, self.center = numbers["b"], numbers["center"]
        self.others = {name: value for name, value in numbers.items() if name not in ("b", "center")}
        self.place, self.members = place, members

    def restrict(self, law: Law) -> NoReturn:
        raise TypeError(_NOT_ONE_SET)

    def suited_to(self, kind: SampleKind) -> NoReturn:
        raise TypeError(_NOT_ONE_SET)

    @property
    def labels(self) -> np.ndarray:
        return np.array([member.label for member in self.members])[np.asarray(self.place, int)]

    def columns(self) -> dict[str, Array]:
        return {"set": self.labels, "b": self.b, "center": self.center, **self.others}

    def own_fields(self) -> dict[str, Any]:
        if is_traced(self.place) or len(places := np.unique(self.place)) != 1:
            return {}
        member, numbers = self.members[int(places[0])], self.columns()
        constraint = jax.tree.unflatten(member.structure, [numbers[name] for name in member.fields])
        return {"constraint": constraint, "estimator": member.estimator, "why_not_recurrent": member.why_not_recurrent}

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(self.labels.ravel().tolist()))


def labelled(sets: list | tuple | dict) -> dict[str, Constraint]:
    """A dict's keys, or else each shape's name, numbered where several share it."""
    if not sets:
        raise ValueError("the list of constraint sets is empty")
    if isinstance(sets, dict):
        found = {str(label): as_constraint(one) for label, one in sets.items()}
    else:
        names = [one.name if one.bounded else "unconstrained" for one in map(as_constraint, sets)]
        counts = collections.Counter(names)
        labels = [name if counts[name] == 1 else f"{name} {names[: i + 1].count(name)}" for i, name in enumerate(names)]
        found = dict(zip(labels, sets, strict=True))
    if len(found) < len(sets):
        raise ValueError("two constraint sets have the same label; pass a dict with a distinct name for each")
    return found
