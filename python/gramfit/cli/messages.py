"""Messages on stderr, with options spelled as the command line spells them."""

import re
import sys

_OPTIONS = "features|clusters|sep|decimal|encoding|skip_rows|skip_footer|na_values|solver|cov"
# The first alternative passes over a quoted name or cell, which is the user's own text.
_OPTION = re.compile(
    rf"""(?<!\w)'[^']*'|\b({_OPTIONS}|header|missing)=("[^"]*"|\[\.\.\.\]|\.\.\.|\w+)"""
)
_FLAGS = {
    'missing="drop"': "--drop-missing",
    "header=True": "--header",
    "header=False": "--no-header",
}


def _as_flag(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    flag = "--" + match[1].replace("_", "-")
    return _FLAGS.get(match[0]) or (flag if "..." in match[2] else f"{flag} {match[2]}")


def say(kind: str, message: str) -> None:
    print(f"gramfit: {kind}: {_OPTION.sub(_as_flag, message)}", file=sys.stderr)
