"""Tell observations from totals, means and other summaries.

A label alone proves nothing, as SD is a state and Max is a name. So a row is left out where two cues agree: its
label, its arithmetic, its place after a blank row, or text among a column of numbers. With one strong cue, we ask.
"""

import dataclasses
import itertools
import re
from collections import Counter

from ipjax.numerals import is_date, is_numeral
from ipjax.tables.body import EVERYWHERE, NOWHERE, Body, decimals_of, statistic_named
from ipjax.tables.rows import SAMPLE_ROWS, Row, is_text

_CLAIMS = {"sum": {"sum", "mean", "n"}, "overall": {"sum", "mean", "n"}}  # a total row may hold means and counts
_COMPUTED = {"sum", "mean", "sd", "se", "variance"}  # unlike the others, which an observation may well equal
_BOUNDS = {"sum", "min", "max"}
_LONGEST_SUMMARY = 10  # rows; a longer block after a blank row is more data


def find_summaries(body: Body, formulas: set[int]) -> list[Row]:
    """The rows that sum up others. `formulas` are the lines that a workbook computes from their own column."""
    rows = body.rows
    found = {row for row in rows if row.line in formulas} if 2 * len(formulas) < len(rows) else set()
    found |= _labelled_summaries(body) | _subtotals(body)
    found |= _rows_below(body, found)
    rest = dataclasses.replace(body, rows=[row for row in rows if row not in found])
    return sorted(found | (_unlabelled_summaries(rest) or _grand_total(rest)))


def _grand_total(body: Body) -> set[Row]:
    """A row with a label of its own, such as World, whose number is the largest in its column and the rest's sum."""
    rows = body.rows
    for position in body.numeric if len(rows) > 3 else []:
        filled = [row for row in rows if is_numeral(row.cell(position))]
        values = body.values(position, filled, NOWHERE)
        if len(values) < 4 or (largest := abs(values).max()) < 0.99 * abs((values / 2).sum()):
            continue
        row = filled[abs(values).argmax()]
        others, first = [other for other in rows if other != row], row == rows[0]
        one_sign = values.min() >= 0 or values.max() <= 0
        lacks_id = not row.cells[0] and all(other.cells[0] for other in others)
        named = any(is_text(cell) and all(cell != one.cell(i) for one in others) for i, cell in enumerate(row.cells))
        if not (named or lacks_id) or not (first or (one_sign and len(values) > 5)):
            continue
        if len(others) > SAMPLE_ROWS and not _stands_out(row, position, others):
            continue
        matches = {position: body.matches(row, position, others, EVERYWHERE, rounded=first and one_sign)}
        if _is_sum(matches) and _is_striking(row, others, matches):
            return {row}
        if _is_sum(matches) and first and one_sign and largest >= 20:
            raise _ask(row, "delete it")
    return set()


def _rows_below(body: Body, found: set[Row]) -> set[Row]:
    """A few rows below the table's summaries, with labels of their own, are other statistics, such as "CI low"."""
    start = body.rows.index(min(found)) if found else 0
    if start <= max(len(body.rows) - _LONGEST_SUMMARY, 1):
        return set()
    known = {cell for row in body.rows[:start] for cell in row.cells if is_text(cell)}
    below = [row for row in body.rows[start:] if row not in found and body.numbered(row)]
    numbered = [
        row for row in below if is_numeral(row.cells[0]) and not row.cells[0].endswith("%")
    ]  # 25% is a quartile
    if numbered or any(known.intersection(row.cells) for row in below):
        return set()
    if len({row.cells[0] for row in below}) < len(below):  # the next group
        return set()
    if below and 0 not in body.numeric:
        raise _ask(below[0])
    return set(below)


def _ask(row: Row, remedy: str = "") -> ValueError:
    shown, remedy = ", ".join(filter(None, row.cells[:6])), remedy or f"give --last-line {row.line - 1} to leave it out"
    return ValueError(
        f"line {row.line} ({shown!r}) looks like a summary, not an observation; {remedy}, "
        "or give --last-line with the table's last line to keep it"
    )


def _borne_out(body: Body, labels: dict[Row, str]) -> dict[str, bool]:
    """The labels whose every row holds that statistic of its group or of the table, and whether it is beyond chance."""
    rows, counts = body.rows, Counter(labels.values())
    plain = [row for row in rows if row not in labels]
    convincing = dict.fromkeys(counts, False)
    group: list[Row] = []
    start = 0  # the line of the summary above the group
    for index, row in enumerate(rows):
        if row not in labels:
            if index and rows[index - 1] in labels:
                group, start = [], rows[index - 1].line
            group.append(row)
        elif (label := labels[row]) in convincing:
            name, closes, positions = str(statistic_named(label)), row.line > plain[-1].line, body.numbered(row)
            bases = [(group, (start, row.line)), (plain, EVERYWHERE), (rows[:index], (0, row.line))]
            found = [
                set().union(*(body.matches(row, i, base, span, rounded=closes) for base, span in bases))
                for i in positions
            ]
            # A total row may hold a sum in one column, and a rate in the next.
            sums = [i for i, names in zip(positions, found, strict=True) if names & _BOUNDS == {"sum"}]
            adds_up = name in _CLAIMS and any(_digits(row.cells[i]) > 1 for i in sums)
            if not adds_up and not all(names & _CLAIMS.get(name, {name}) for names in found):
                del convincing[label]
            elif name in ("sum", "mean") and label.casefold() != "average":  # which is also a rating
                # Where values are few, a group's may all equal some mean by chance; but they then occur elsewhere too.
                is_new = any(all(row.cells[i] != other.cell(i) for other in plain) for i in positions)
                is_sum = any("sum" in names for names in found)
                convincing[label] |= is_new if counts[label] > 1 else closes or is_sum
            if label in convincing and name in (*_COMPUTED, "overall"):
                convincing[label] |= any(_digits(row.cells[i]) > 2 or _is_finer(row, i, plain) for i in positions)
    return convincing


def _continues(rows: list[Row], index: int) -> bool:
    """Whether a row has a date, or the next ID, as only an observation would."""
    for cells in zip(*(row.cells for row in rows[max(index - 2, 0) : index + 1]), strict=False):
        counted = all(map(str.isdecimal, cells)) and [int(cell) - int(cells[0]) for cell in cells] == [0, 1, 2]
        if all(map(is_date, cells)) or (counted and sum(map(is_numeral, rows[index].cells)) > 1):
            return True
    return False


def _own_cells(row: Row, header: Row) -> tuple[str, ...]:
    """A label with a number after it, to the right of the named columns, belongs to a summary beside the table."""
    return row.cells[: header.width] if any(map(is_numeral, row.cells[header.width + 1 :])) else row.cells


def _same_texts(row: Row, other: Row) -> bool:
    """Numbers that come before a label, such as each year's total, are part of it."""
    end = max(i for i, cell in enumerate(row.cells) if is_text(cell))
    alike = list(filter(is_text, row.cells)) == list(filter(is_text, other.cells))
    return alike and (end == len(row.cells) - 1 or row.cells[:end] == other.cells[:end])


def _labelled_summaries(body: Body) -> set[Row]:
    """Rows labelled Total, Mean, SD and so on, at the end, at the top or after each group."""
    rows = body.rows
    texts = Counter(cell for row in rows for cell in row.cells if not cell[-1:].isdigit() or "=" in cell)
    named = {text: name for text in texts if (name := statistic_named(text))}
    labels = {
        row: label
        for index, row in enumerate(rows)
        if (label := next(filter(named.get, _own_cells(row, body.header)), None)) and not _continues(rows, index)
    }
    # Only a group repeats its label in the next row, or has a missing value.
    groups = {labels[row] for row, later in itertools.pairwise(rows) if row in labels and _same_texts(row, later)}
    groups |= {label for row, label in labels.items() if texts[label] > 1 and not body.numbered(row)}
    labels = {row: label for row, label in labels.items() if label not in groups}
    if not labels or len(rows) - len(labels) < 2:
        return set()
    borne_out = _borne_out(body, labels)

    found: set[Row] = set()
    for is_labelled, group in itertools.groupby(range(len(rows)), lambda index: rows[index] in labels):
        indices = list(group)
        run = [rows[index] for index in indices if is_labelled and body.numbered(rows[index])]
        closes = indices[-1] == len(rows) - 1
        lone = [row for row in run if texts[labels[row]] == 1]
        proven = [row for row in run if labels[row] in borne_out]
        sure = [row for row in proven if borne_out[labels[row]] or (len(proven) > 1 and closes and row in lone)]
        apart = [row for row in run if row.cells.index(labels[row]) in body.numeric]
        apart += lone if closes and body.is_set_off(indices[0]) else []
        # Max may be a dose, and SD a state, so their place is not enough.
        sure += [row for row in apart if row in proven or named[labels[row]] in ("sum", "mean")]
        sure += [row for row in proven if sure and texts[labels[row]] > 1]  # such as n below each group's mean
        found.update(sure)
        doubtful = [row for row in lone if closes or (row in proven and named[labels[row]] in ("sum", "mean"))]
        for row in doubtful + apart:
            if sure and row.line > min(sure).line:
                found.add(row)
            elif row not in found and (sure or row in proven + apart or named[labels[row]] in ("sum", "mean")):
                raise _ask(row)
    return found


def _subtotals(body: Body) -> set[Row]:
    """Rows with no label, if there are several and each holds the sum or mean of the block above it."""
    rows = body.rows
    ends = [index for index, row in enumerate(rows) if not row.cells[0]]
    if len(ends) < 2 or (0 in body.numeric and not _counts_up([row for row in rows if row.cells[0]], 0)):
        return set()
    for before, end in itertools.pairwise([-1, *ends]):
        block, row = rows[before + 1 : end], rows[end]
        matches = [body.matches(row, position, block, NOWHERE) for position in body.numbered(row)]
        if not matches or not all(names & {"sum", "mean"} and not names & {"min", "max"} for names in matches):
            return set()
    return {rows[end] for end in ends}


def _is_sum(matches: dict[int, set[str]]) -> bool:
    """Where most values are zero, the sum is also one of them, and shows nothing."""
    return all("sum" in names and not names & {"min", "max"} for names in matches.values())


def _is_striking(row: Row, above: list[Row], matches: dict[int, set[str]]) -> bool:
    """By chance, a value very seldom matches a sum to three digits, or a mean to more digits than the data have."""
    if _is_sum(matches):
        varied = len({other.cell(min(matches)) for other in above}) > 2
        if varied and sum(_digits(row.cells[position]) for position in matches) > 2:
            return True
    return all(matches.values()) and any(
        _is_finer(row, position, above) and _digits(row.cells[position]) > 2 and names & _COMPUTED
        for position, names in matches.items()
    )


def _is_finer(row: Row, position: int, above: list[Row]) -> bool:
    return decimals_of(row.cells[position]) > max(decimals_of(other.cell(position)) for other in above)


def _unlabelled_summaries(body: Body) -> set[Row]:
    """Closing rows with no label, or one in another language, whose numbers are all statistics of the rows above."""
    rows = body.rows
    closing = range(max(len(rows) - _LONGEST_SUMMARY, len(rows) // 2 + 1, 2), len(rows))
    if not closing:
        return set()
    key = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows[: closing[0]])
    keyed = all(row.cell(key) for row in rows[: closing[0]])

    def lacks_key(row: Row) -> bool:
        return (keyed and not row.cell(key)) or (key in body.numeric and is_text(row.cell(key)))

    start = next((index for index in reversed(closing) if body.is_set_off(index)), None)
    set_off = start is not None
    if start is None:
        start = next((index for index in closing if all(map(lacks_key, rows[index:]))), closing[-1])
        # In a run such as M and SD, each row is a statistic of the observations, not of all the rows above it.
        if len(rows) <= SAMPLE_ROWS and not lacks_key(rows[start]):
            for index in closing[:-1]:
                if _is_run_of_statistics(body, rows[index:], rows[:index]):
                    raise _ask(rows[index])
    above, found = rows[:start], set()
    for row in rows[start:]:
        positions, cues = body.numbered(row), set_off + lacks_key(row)
        labels = [(i, cell) for i, cell in enumerate(row.cells) if is_text(cell)]
        in_a_group = any(cell == one.cell(i) for i, cell in labels for one in rows if one != row)
        if not positions or (in_a_group and (row.cell(key) or not keyed)):
            continue
        if not cues and len(above) > SAMPLE_ROWS and not _stands_out(row, positions[0], above):
            continue  # which spares a long file the reading of every column
        matches = {position: body.matches(row, position, above, EVERYWHERE) for position in positions}
        striking = _is_striking(row, above, matches)
        if (striking and cues) or (all(matches.values()) and cues == 2):
            found.add(row)
        elif striking or cues == 2 or (found and set_off) or (cues and _is_sum(matches)):
            raise _ask(row)
        elif cues and all("mean" in names and _digits(row.cells[i]) > 1 for i, names in matches.items()):
            if is_text(row.cell(key)) or found or _counts_up(above, key):
                raise _ask(row)
        elif is_text(row.cells[0]) and any(_is_striking(row, above, {i: matches[i] & _BOUNDS}) for i in matches):
            raise _ask(row)  # a sum in one column, beside rates
    return found


def _counts_up(rows: list[Row], position: int) -> bool:
    """Whether a column holds IDs, and not a shorter sample."""
    cells = [row.cell(position) for row in rows]
    return all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in itertools.pairwise(cells))


def _is_run_of_statistics(body: Body, run: list[Row], above: list[Row]) -> bool:
    """Each row holds a statistic such as the mean, and one of them beyond chance."""
    striking = False
    for row in run:
        matches = {}
        for position in body.numbered(row):  # one at a time, which spares a wide table the reading of every column
            matches[position] = body.matches(row, position, above, NOWHERE)
            if not matches[position] & {*_COMPUTED, "n", "median"}:
                return False
        if not matches:
            return False
        striking |= _is_striking(row, above, matches)
    return striking


def _stands_out(row: Row, position: int, above: list[Row]) -> bool:
    """A sum of many values is longer than any of them, and their mean has more decimals."""
    longest = max(len(other.cell(position).lstrip("-")) for other in above)
    return len(row.cells[position].lstrip("-")) > longest or _is_finer(row, position, above)


def _digits(cell: str) -> int:
    return len(re.sub(r"\D", "", cell).strip("0"))
