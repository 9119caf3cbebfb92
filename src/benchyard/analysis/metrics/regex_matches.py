"""Finding the matches of a metric's `regex`, in output of any size."""

from collections.abc import Iterable, Iterator, Sequence

from benchyard.analysis.metrics import plain_matches
from benchyard.analysis.metrics.captures import Capture
from benchyard.analysis.metrics.plain_matches import PlainMatches
from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.patterns import Matcher
from benchyard.analysis.reading.text_blocks import OVERLAP, Readable, Window
from benchyard.errors import shorten
from benchyard.model.plan import Metric

MAX_PIECE_LENGTH = 64 << 20  # of one match of `within`, which is held in memory whole

# A table's key, or None, and what was found.
Occurrence = tuple[str | None, Capture | PlainMatches]


def occurrences(metric: Metric, pattern: str, files: Sequence[Readable]) -> Iterator[Occurrence]:
    """The number of each match, after its key if the metric is a table."""
    matcher = Matcher(pattern)
    if metric.within is None:
        for file in files:
            yield from _in_windows(matcher, metric.by, text_blocks.windows(file))
        return
    within = Matcher(metric.within)
    for file in files:
        for piece in _pieces(within, text_blocks.blocks(file)):
            yield from _in_windows(matcher, metric.by, text_blocks.windows_of_text(piece))


def _in_windows(matcher: Matcher, by: str | None, windows: Iterable[Window]) -> Iterator[Occurrence]:
    overhang = 0  # how far the last match reached into the next window's range
    for text, start, stop in windows:
        position = start + overhang
        last_line = text.rfind("\n", 0, stop) + 1
        texts = None if by else plain_matches.find(matcher.pattern, text, position, last_line)
        if texts is not None:
            position = last_line
        if texts:
            yield None, PlainMatches(texts)
        for match in matcher.matches(text, position):
            if match.start() >= stop:
                break
            if match.start() < position or match.end() == match.start():
                continue
            capture = Capture(match, matcher.pattern, by)
            # The rest of a number that was taken whole is no match of its own.
            position = max(match.end(), capture.end)
            if not by:
                yield None, capture
            elif match[by] is not None:
                yield match[by], capture
        overhang = max(0, position - stop)


def _pieces(within: Matcher, blocks: Iterator[str]) -> Iterator[str]:
    """Each match of `within`, whole. One that reaches the end of the text in memory is tried again with more."""
    text = next(blocks, "")
    following = next(blocks, None)
    position = 0
    while True:
        is_last = following is None
        stop = len(text) - OVERLAP
        resume_at = max(position, stop)
        for match in within.matches(text, position, partial=not is_last):
            if not is_last and match.end() > stop:
                resume_at = min(resume_at, match.start())
                break
            resume_at = max(resume_at, match.end())
            yield match[0]
        if is_last:
            return
        if len(text) - resume_at > MAX_PIECE_LENGTH:
            problem = f"'{shorten(within.pattern)}' reaches over more than {MAX_PIECE_LENGTH >> 20} MiB of output"
            raise UnreadableError(f"{problem}, which is the limit for `within`")
        # Some text before the position stays, so that `^` and `\b` keep their meaning.
        position = min(resume_at, OVERLAP)
        text = text[resume_at - position :]
        # The text is doubled, so that a long piece is matched only a few times.
        wanted_length = min(2 * len(text), MAX_PIECE_LENGTH + OVERLAP) + 1
        while following is not None and len(text) < wanted_length:
            text += following
            following = next(blocks, None)
