"""The `ipjax` command. Results go to standard output; warnings, errors and progress to standard error."""

import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

import jax

from ipjax import sensitivity
from ipjax.cli import arguments, output
from ipjax.tables import read_table

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for a fault in the data or the files, 2 for one in the usage."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
            return _run(arguments.parse(argv))
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return _INTERRUPTED
    except arguments.UsageError as error:
        _tell("error", error)
        return 2
    except Exception as error:
        _tell("error", error if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}")
        return 1


def program() -> None:
    """The whole process. Collecting garbage among the libraries' objects would take a sixth of a short run."""
    gc.freeze()
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def _tell(kind: str, message: object) -> None:
    print(f"ipjax: {kind}:", *str(message).splitlines(), file=sys.stderr)


def _use_compilation_cache() -> None:
    """Compilation is most of a run's time. The user's own settings come first."""
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ipjax")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.path.isabs(folder):
        jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _run(given: Namespace) -> int:
    if given.plot is not None:
        output.check_plot_path(given.plot, given.file)
    table = read_table(
        given.file, sheet=given.sheet, decimal=given.decimal, encoding=given.encoding, header_line=given.header_line
    )
    _use_compilation_cache()
    keywords = {"key": given.seed, "target_se": given.target_se}
    result, columns = given.command.run(table, given, {**keywords, "constraint": given.constraint})
    report = None
    if given.sweep is not None:
        sweep = {"b_range": given.sweep or None, "points": given.points, "constraint": result.constraint}
        report = sensitivity.report(result.problem, result.data, **sweep, **keywords)
    heard = output.write((output.as_json if given.json else output.as_text)(result, columns, report))
    if given.plot is not None:
        try:
            output.save_plot(given.plot, result, report)
        except Exception as error:
            raise ValueError(f"the plot was not saved to {given.plot!r}: {error}") from error
    return 0 if heard else _PIPE_CLOSED
