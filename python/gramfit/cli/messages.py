"""Messages on stderr, with options spelled as the command line spells them."""

import re
import sys

from gramfit._errors import Message, Option

_SWITCHES = {
    'missing="drop"': "--drop-missing",
    'missing="nan"': "--allow-missing",
    'unseen="nan"': "--allow-unseen",
    "header=True": "--header",
    "header=False": "--no-header",
    "intercept=False": "--no-intercept",
    "keep_default_na=False": "--no-keep-default-na",
    "refine=True": "--refine",
}


def printable(text: str) -> str:
    """With escapes for the control characters, which a terminal would obey."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def _as_flag(option: Option) -> str:
    flag = "--" + option.name.replace("_", "-")
    value = "" if option.value is ... else " " + str(option).partition("=")[2]
    return _SWITCHES.get(str(option), flag + value)


def say(kind: str, message: str | BaseException) -> None:
    if isinstance(message, OSError) and message.filename and message.strerror:
        message = f"{message.filename}: {message.strerror}."
    elif isinstance(message, BaseException):
        parts = [part for part in message.args if isinstance(part, Message)]
        message = Message(*parts) or str(message) or type(message).__name__
    words = (_as_flag(p) if isinstance(p, Option) else p for p in Message(message).parts)
    print(f"gramfit: {kind}: {printable(''.join(words))}", file=sys.stderr)
