"""Run the experiments, and write their tables and figures."""

import argparse
import importlib
from pathlib import Path

from tqdm import tqdm

from experiments import NAMES, output

HERE = Path(__file__).parent


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default, all")
    parser.add_argument("--output", type=Path, default=HERE / "output", metavar="DIR", help="where to write")
    parser.add_argument("--docs", action="store_true", help="also refresh docs/papers.md and docs/figures/")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"no experiment is named {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {options.output}: {error.strerror}")

    progress = tqdm(options.names or NAMES, unit="experiment")
    for name in progress:
        progress.set_description(name)
        found = importlib.import_module(f"experiments.{name}").run()
        output.write(found, name, options.output)
        if options.docs:
            output.refresh_page(found, name, HERE.parent / "docs" / "papers.md")
    print(f"Tables and figures are in {options.output}")


if __name__ == "__main__":
    main()
