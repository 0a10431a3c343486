"""Shows that the time to read and write a document grows in proportion to its size.

python benchmarks/documents.py

No model runs: each text's translation is the text with its vowels changed.
"""

import contextlib
import time

from tf_transformer import UserError
from tf_transformer.application.documents import Document
from tf_transformer.application.translation.job import Translation
from tf_transformer.stored.model_directory import Languages

XLIFF = '<xliff version="1.2"><file><body>', "</body></file></xliff>"
UNIT = '<trans-unit id="1"><source>', "</source></trans-unit>"
CUE = "1\n00:00:01,000 --> 00:00:02,000\n"
# The suffix, and the file's beginning, repeated part and end.
CASES = {
    "PO, entries": (".po", "", '#, c-format\nmsgid "Open %s now."\nmsgstr ""\n\n', ""),
    "PO, one message": (".po", 'msgid ""\n', '"a line that runs on\\n"\n', 'msgstr ""\n'),
    "XLIFF, units": (".xlf", XLIFF[0], 'Open <g id="1">it</g> now.'.join(UNIT), XLIFF[1]),
    "XLIFF, one unit": (".xlf", XLIFF[0] + UNIT[0], 'Open <x id="1"/> ', UNIT[1] + XLIFF[1]),
    "JSON": (".json", "{", '"key": {"inner": "Open the file now."},\n', '"last": 1}'),
    "HTML, paragraphs": (".html", "", '<p>Open <a href="/" title="Here">it</a> now.</p>\n', ""),
    "HTML, one paragraph": (".html", "<p>", "open <b>it</b><br>now ", ""),
    "HTML, unclosed elements": (".html", "", "<div><font>Open it now.</span>", ""),
    "HTML, unfinished tags": (".html", "", "<a href='x' ", ""),
    "Markdown, blocks": (".md", "", "# Title\n\n- Open [the file](x)\n  *now*.\n\n", ""),
    "Markdown, one paragraph": (".md", "", "Open [the file](x) *now*, or `not`.\n", ""),
    "Markdown, one table": (".md", "| A | B |\n|---|---|\n", "| Open it | Close it |\n", ""),
    "SubRip": (".srt", "", f"{CUE}open <i>the</i>\nfile\n\n", ""),
}
OTHER_VOWELS = str.maketrans("aeiou", "eioua")


def seconds(suffix: str, source: str) -> float:
    start = time.process_time()
    with contextlib.suppress(UserError):  # The unfinished tags are refused.
        document = Document(source, suffix, Languages("en", "de"))
        answers = [text.line.translate(OTHER_VOWELS) for text in document.texts]
        document.write([Translation(answer, 0.0, False) for answer in answers])
    return time.process_time() - start


def main() -> None:
    print("| Document | 10 kB | 100 kB | Ratio |\n|---|---|---|---|")
    for name, (suffix, head, part, tail) in CASES.items():
        seconds(suffix, head + part + tail)  # Imports the format.
        small, large = (
            min(seconds(suffix, head + part * (size // len(part)) + tail) for _ in range(2))
            for size in (10_000, 100_000)
        )
        print(f"| {name} | {small:.3f} s | {large:.3f} s | {large / small:.0f} |", flush=True)


if __name__ == "__main__":
    main()
