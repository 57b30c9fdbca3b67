"""The `ipjax` command. Results go to standard output; warnings, errors and progress to standard error."""

import gc
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from ipjax.cli import arguments, commands, compilation_cache, output, wide
from ipjax.tables import read_table

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for a fault in the data or the files, 2 for one in the usage."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("always", compilation_cache.FAULT)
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


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not compilation_cache.handles(str(message)):
        _tell("warning", message)


def _run(given: Namespace) -> int:
    if given.plot is not None:
        output.check_plot_path(given.plot, given.file)
    reading = {name: getattr(given, name) for name in ("sheet", "decimal", "encoding", "header_line", "last_line")}
    table = read_table(given.file, **reading, wanted=commands.names_wanted(given))
    compilation_cache.enable()
    keywords = {"key": given.seed, "target_se": given.target_se}
    result, columns = given.command.run(table, given, {**keywords, "constraint": given.constraint})
    shown, save_plot = (given.command.present or output.present)(result, columns, given)
    if given.sentence:
        sentence = result.sentence()
        if isinstance(shown, dict):
            shown["sentence"] = sentence
        elif wide.is_wanted(given):  # standard output is a table
            print(sentence, file=sys.stderr)
        else:
            shown += f"\n\n{sentence}"
    heard = output.write(shown if isinstance(shown, str) else output.as_json(shown))
    if given.plot is not None and save_plot is not None:
        try:
            save_plot(given.plot)
        except Exception as error:
            raise ValueError(f"the plot was not saved to {given.plot!r}: {error}") from error
    return 0 if heard else _PIPE_CLOSED
