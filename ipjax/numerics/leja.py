"""Adaptive polynomial interpolation among scattered points, at discrete Leja points.

Each new term is a product of Chebyshev polynomials, less its interpolant at the earlier nodes. Its node is the point
where that remainder is largest, as in Gaussian elimination with row pivoting. So the terms form a Newton basis that is
bounded by 1, the first nodes serve the first terms alone, and a new node tests the others where they are weakest.
"""

import numpy as np

Degrees = tuple[int, ...]  # of a term, along each axis
_DEPENDENT = 1e-7  # a remainder this small is rounding: the points cannot tell the term from the earlier ones


def _moved(degrees: Degrees, axis: int, by: int) -> Degrees:
    return (*degrees[:axis], degrees[axis] + by, *degrees[axis + 1 :])


class LejaBasis:
    """It starts with the constant, and the first two powers along each axis."""

    def __init__(self, points: np.ndarray, capacity: int) -> None:
        """`points` has shape (axes, points), and varies along every axis. There is room for `capacity` terms."""
        positions = 2 * (points - points.min(1, keepdims=True)) / np.ptp(points, axis=1, keepdims=True) - 1
        self._axes, self._tried = range(len(points)), set[Degrees]()
        self._chebyshev = [[np.ones_like(x), x] for x in positions]
        self._angles, self._newton = np.arccos(np.clip(positions, -1, 1)), np.empty((capacity, points.shape[1]))
        self.terms: list[Degrees] = []
        self.nodes: list[int] = []
        constant = (0,) * len(points)
        self._add([constant, *(_moved(constant, axis, power) for power in (1, 2) for axis in self._axes)])

    def _product(self, degrees: Degrees) -> np.ndarray | float:
        product: np.ndarray | float = 1.0
        for known, degree in zip(self._chebyshev, degrees, strict=True):
            while len(known) <= degree:
                known.append(2 * known[1] * known[-1] - known[-2])
            product = product * known[degree]
        return product

    def _add(self, terms: list[Degrees]) -> None:
        terms, known = terms[: len(self._newton) - len(self.nodes)], len(self.nodes)
        self._tried.update(terms)
        products = np.array([self._product(degrees) for degrees in terms]).reshape(-1, self._newton.shape[1])
        for degrees, remainder in zip(terms, products - self.interpolant(products[:, self.nodes]), strict=True):
            for node, values in zip(self.nodes[known:], self._newton[known:], strict=False):
                remainder -= remainder[node] * values
            node = int(np.argmax(abs(remainder)))
            if abs(remainder[node]) > _DEPENDENT:
                self._newton[len(self.nodes)] = remainder / remainder[node]
                self.terms.append(degrees)
                self.nodes.append(node)

    def interpolant(self, at_nodes: np.ndarray, points: list[int] | slice = slice(None)) -> np.ndarray:
        """From values at the first nodes, along the last axis, to values at the points."""
        newton = self._newton[: at_nodes.shape[-1]]
        return np.linalg.solve(newton[:, self.nodes[: len(newton)]].T, at_nodes.T).T @ newton[:, points]

    def _importance(self, at_nodes: np.ndarray) -> dict[Degrees, float]:
        """For each term, the least error that the other terms alone can make at the nodes."""
        inverse = np.linalg.pinv(np.cos(np.array(self.terms) * self._angles.T[self.nodes, None]).prod(-1))
        return dict(zip(self.terms, abs(inverse @ at_nodes) / abs(inverse).sum(1), strict=True))

    def refine(self, at_nodes: np.ndarray, tolerance: float, least: int) -> None:
        """Add the successors of the terms that matter more than `tolerance`, and more if those are under `least`."""
        importance, wanted = self._importance(at_nodes), len(self.nodes) + least

        def promise(degrees: Degrees) -> float:
            # Along one axis it looks two degrees back, as a symmetric function lacks every other term.
            steps = (1, 2) if max(degrees) == sum(degrees) else (1,)
            back = [_moved(degrees, axis, -by) for axis in self._axes for by in steps]
            return max(importance.get(earlier, 0) for earlier in back)

        for attempt in range(least):  # a term that the points cannot tell apart adds no node
            present, missing = set(self.terms), wanted - len(self.nodes)
            following = {_moved(degrees, axis, 1) for degrees in present for axis in self._axes} - self._tried
            ready = [
                one for one in following if all(_moved(one, axis, -1) in present for axis in self._axes if one[axis])
            ]
            if missing <= 0 or not ready:
                return
            scores = {one: promise(one) for one in sorted(ready)}
            count = max(missing, 0 if attempt else sum(score > tolerance for score in scores.values()))
            self._add(sorted(scores, key=scores.__getitem__, reverse=True)[:count])
