"""How much a campaign may ask the planner to expand. Each limit is checked before the work that it bounds is done."""

from benchyard.errors import InputError, Place

MAX_RUNS = 10_000_000
# These two count over all points of all tasks, before `where`.
MAX_VALUES = 30_000_000
MAX_VALUE_TEXT = 512 << 20
# The characters of a task's expressions, times the points for which they are worked out.
MAX_EXPRESSION_TEXT = 400_000_000
# Over all tasks: a task's points, times the text that its largest point expands to.
MAX_EXPANDED_TEXT = 2 << 30
# The words of commands are searched for files. A task's points times its words are limited, beyond a few a point.
FREE_WORDS = 200
MAX_WORDS = 5_000_000


def check_runs(count: int, place: Place) -> None:
    if count > MAX_RUNS:
        raise InputError(f"the campaign has more than {MAX_RUNS:,} runs, the limit. Split it.", place)


def check_values(count: int, characters: int, place: Place) -> None:
    if count > MAX_VALUES:
        problem = f"points times parameters come to {count:,}, past the limit of {MAX_VALUES:,}."
        raise InputError(f"{problem} Use fewer points, or move what does not vary to `vars`.", place)
    if characters > MAX_VALUE_TEXT:
        problem = f"the values of all points add up to {characters >> 20:,} MiB of text"
        advice = "Put long values in files, and make their paths the parameter."
        raise InputError(f"{problem}, past the limit of {MAX_VALUE_TEXT >> 20} MiB. {advice}", place)


def check_expressions(points: int, characters: int, place: Place) -> None:
    if points * characters > MAX_EXPRESSION_TEXT:
        problem = f"{points:,} points times {characters:,} characters of expressions"
        advice = "Use fewer points, or list them with their values in `params_file`."
        raise InputError(f"{problem} are past the limit of {MAX_EXPRESSION_TEXT:,}. {advice}", place)


def check_expanded(points: int, characters: int, earlier: int, place: Place) -> None:
    """`earlier` is the text of the tasks before this one."""
    if earlier + points * characters > MAX_EXPANDED_TEXT:
        problem = f"{points:,} points with up to {characters:,} characters of settings each take the campaign"
        advice = "Move long scripts and values to files, and list those under `inputs`."
        raise InputError(f"{problem} past the limit of {MAX_EXPANDED_TEXT >> 30} GiB. {advice}", place)


def check_words(points: int, words: int, place: Place) -> None:
    if points * (words - FREE_WORDS) > MAX_WORDS:
        problem = f"{points:,} points with commands of {words:,} words are past the limit"
        limit = f"{MAX_WORDS:,} words beyond {FREE_WORDS} a point"
        raise InputError(f"{problem} of {limit}. Move the script to a file, and list it under `inputs`.", place)
