"""Text that does not say its encoding, where a wrong guess would be written into a user's file."""

import contextlib
import re
from collections.abc import Collection

UNICODE = (
    "ascii",
    "utf-8-sig",
    *(f"utf-{n}" for n in ["8", "16", "16-le", "16-be", "32", "32-le", "32-be"]),
)
# What Excel and Notepad write when they do not write Unicode.
CODE_PAGES = (*(f"cp{n}" for n in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5")

_CLOSE = 0.9  # A reading with this share of the best one's confidence is as likely.
_POSSIBLE = 0.4
_HEAD_START = 1.12
# A wrong code page puts capitals, signs or another script's letters among Latin ones.
_SIGN, _SCRIPT = r"[\x80-\x9f¡-ª¬¯³¶-¿×÷ˆ-˝†‡‰∂-≥ﬁﬂ–—]", r"[\u0370-\u0e7f]"
_MOJIBAKE = re.compile(
    rf"\ufffd|[a-z][À-ÖØ-ÞŒŠŸŽƒ‡˘]|[a-z]{_SCRIPT}|{_SCRIPT}[a-z]|[a-z] {_SCRIPT} [a-z]"
    rf"|[A-Za-z]{_SIGN}+[a-z]|[¸ˆ÷ƒŸ™‡][a-z]|[A-Z][ŒŠŽ][a-z]|[À-ÿ]{{5}}"
)


def readings(data: bytes, usual: Collection[str] = ("Windows-1252", "MacRoman")) -> dict[str, str]:
    """Return the likely texts, each with its encoding. More than one means that it is ambiguous.

    Args:
        usual: The encodings that get a head start, since a line or two says little.
    """
    with contextlib.suppress(UnicodeError):
        if b"\0" not in data:
            return {data.decode("utf-8-sig"): "utf-8"}
    import chardet

    candidates = chardet.detect_all(
        data,
        ignore_threshold=True,
        include_encodings=(*UNICODE, *CODE_PAGES, "mac-roman"),
        max_bytes=len(data) + 1,
    )
    likely = {str(x["encoding"]): x["confidence"] for x in candidates if x["encoding"]}
    likely |= {name: _HEAD_START * likely[name] for name in usual if name in likely}
    ranked = sorted(likely, key=likely.__getitem__, reverse=True)
    possible = [name for name in ranked if likely[name] >= _POSSIBLE * likely[ranked[0]]]
    texts = {name: data.decode(name, "replace").removeprefix("\ufeff") for name in possible}
    if ranked and ranked[0].lower() in UNICODE:
        return {texts[ranked[0]]: ranked[0]}
    # A long text may have one odd word, and then no other encoding comes near.
    sound = [x for x in possible if len(possible) == 1 or not _MOJIBAKE.search(texts[x])]
    return {
        texts[name]: name for name in reversed(sound) if likely[name] >= _CLOSE * likely[sound[0]]
    }
