"""The subcommand `families`."""

from ipjax.cli.command import Command, one_sample
from ipjax.everyday.family_comparison import compare_families

_FAMILIES = "normal, Laplace, Cauchy, logistic, Gumbel, log-exponential, t4 (any df)"

COMMAND = Command(
    "compare two families of distributions",
    one_sample(compare_families, "null", "alternative"),
    {
        "--null": {
            "required": True,
            "metavar": "FAMILY",
            "help": f"{_FAMILIES}; or, for lifetimes, Weibull, log-normal, log-logistic",
        },
        "--alternative": {"required": True, "metavar": "FAMILY", "help": "another family of the same kind"},
        "--floor": {"type": float, "metavar": "F", "help": "with --b, the least spread of a training sample"},
    },
    ("darwin.csv --null normal --alternative Laplace", "aircondit.csv --null Weibull --alternative log-normal"),
    default_box=False,
)
