"""The exit statuses that no error of ours carries."""

from benchyard.errors import SiteError

OK = 0
FAILED = 1
UNUSABLE = SiteError.exit_status
INTERRUPTED = 130  # as a shell has it for SIGINT
CLOSED_PIPE = 141  # and for SIGPIPE
