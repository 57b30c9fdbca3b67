"""What the tests of whole calls share. A check allows 4 standard errors: about 1 false alarm in 2,500."""

import json
import pathlib

import numpy as np

import ipjax

CASES = {
    case["name"]: case for case in json.loads(pathlib.Path(__file__).with_name("reference_cases.json").read_text())
}
DARWIN = np.array(CASES["darwin"]["data"])
PLANTS = [np.array(group) for group in CASES["plantgrowth"]["data"]]


def as_data(spec):
    if isinstance(spec, dict):
        return ipjax.Summary(**spec)
    return [as_data(group) for group in spec] if isinstance(spec[0], dict | list) else np.array(spec)


def arguments(name):
    """The problem, data and constraint of a reference case."""
    case = CASES[name]
    problem = getattr(ipjax.problems, case["problem"])(**case["args"])
    return problem, as_data(case["data"]), case["box"] and ipjax.Box(**case["box"])


def assert_within(got, wanted, se):
    assert np.all(np.abs(got - wanted) <= 4 * se), f"{got} is not {wanted}, to within 4 times {se}"


def assert_agree(first, second):
    assert np.all(first.reliable) and np.all(second.reliable)
    assert_within(first.log_bf10, second.log_bf10, np.hypot(first.se, second.se))
