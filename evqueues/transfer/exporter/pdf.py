"""A message as a PDF for reading: its heading, its text and its pictures. Typst lays it out, in a confined process."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import typst
from PIL import Image, ImageOps

from evqueues import limited
from evqueues.formatting import timestamp
from evqueues.mime.direction import direction
from evqueues.mime.extract.readers.pictures import FORMATS, MAX_PIXELS
from evqueues.mime.html import MAX_TAGS
from evqueues.mime.view import View
from evqueues.transfer.exporter.output import Copy
from evqueues.units import show_size

MAX_TEXT = 200_000
"""Characters, which make some eighty pages."""
MAX_PICTURES = 30

CUT = "its text is too long, and is cut"
NO_FONT = "no installed font has some of its characters, which show as boxes"
ENCRYPTED = "it is encrypted, so its text cannot be shown"

_TEMPLATE = Path(__file__).with_name("message.typ").read_bytes()
_FONTS = typst.Fonts()
"""Found once, before the confined processes are forked."""
_PREFERRED = ("Noto Sans", "DejaVu Sans", "DejaVu Sans Mono")
_PICTURE_BYTES = 20 << 20
_PIXELS, _POINTS = (1400, 1900), 480
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]")
_IN_HTML = re.compile(r"data:image/[\w.+-]++;base64,([\w+/\s]++)", re.ASCII)
_SEALED = ("application/pkcs7-mime", "application/x-pkcs7-mime", "application/pgp-encrypted")

Pictures = list[tuple[str, bytes]]


@dataclass(frozen=True)
class Rendered:
    pdf: bytes
    problems: list[str]


def render(copy: Copy) -> Rendered | None:
    """None if it takes too much time or memory."""
    layout = _Layout(copy)
    mail = {
        "title": _printable(copy.heading.subject[:200]),
        "footer": f"Item {copy.id}",
        "sections": list(layout.sections()),
    }
    return limited.call(_typeset, mail, layout.problems, layout.pictures, seconds=20, megabytes=2000)


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text.expandtabs())


def _pictures_of(view: View) -> Iterator[tuple[str, bytes]]:
    """Those inside its HTML come first, since they are not beside the PDF as files."""
    for found in _IN_HTML.finditer(view.html or ""):
        with suppress(ValueError):
            yield "", base64.b64decode(found[1] + "==")
    for file in view.parts:
        if file.content_type.startswith("image/") and file.size < _PICTURE_BYTES:
            yield _printable(file.name), file.source.content()


class _Layout:
    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._room = MAX_TEXT
        self.problems: list[str] = []
        self.pictures: list[Pictures] = []
        """Those of each section."""

    def sections(self) -> Iterator[dict[str, Any]]:
        copy, heading = self._copy, self._copy.heading
        fields = {
            "From": heading.sender,
            "To": heading.to,
            "Cc": heading.cc,
            "Bcc": heading.bcc,
            "Delivered to": ", ".join(heading.recipients),
            "Date": copy.view.date,
            "Received": (timestamp(copy.received) or "").replace("T", " ").replace("+00:00", " UTC"),
            "Mailbox": f"{copy.mailbox}: {', '.join(copy.folders)}",
            "Tags": ", ".join(copy.tags),
        }
        yield from self._message("", heading.subject, fields, copy.view)
        if wrapper := copy.view.wrapper:
            yield from self._attached("Journal report", wrapper)

    def _attached(self, label: str, view: View) -> Iterator[dict[str, Any]]:
        fields = {"From": view.sender, "To": view.to, "Cc": view.cc, "Bcc": view.bcc, "Date": view.date}
        return self._message(label, view.subject, fields, view)

    def _message(
        self, label: str, subject: str, fields: dict[str, str], view: View
    ) -> Iterator[dict[str, Any]]:
        fields["Attachments"] = "\n".join(
            f"\u2068{file.name}\u2069 ({show_size(file.size)})" for file in view.parts
        )
        if (view.html or "").count("<") > MAX_TAGS:
            self._problem(CUT)
        if not view.text.strip() and any(file.content_type in _SEALED for file in view.parts):
            self._problem(ENCRYPTED)
        other = view.other_text().strip()
        text = f"{view.text}\n\n[Only in another version of its text:]\n{other}" if other else view.text
        self.pictures.append(list(islice(_pictures_of(view), MAX_PICTURES - sum(map(len, self.pictures)))))
        yield {
            "label": label,
            "subject": self._lines(subject or "(no subject)"),
            "fields": [(name, self._fitted(value)) for name, value in fields.items() if value],
            "lines": self._lines(text),
        }
        for file in view.parts:
            if file.message:
                yield from self._attached("Attached message", file.message)

    def _lines(self, text: str) -> list[tuple[str, bool]]:
        """Each with whether it runs from right to left. One without words goes the way of the whole."""
        whole = direction(text)
        return [
            (line.rstrip(), (direction(line) or whole) == "rtl") for line in self._fitted(text).split("\n")
        ]

    def _fitted(self, text: str) -> str:
        if len(text) > self._room:
            self._problem(CUT)
            text = text[: self._room] + "\u2026"
        self._room = max(0, self._room - len(text))
        return _printable(text)

    def _problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def _typeset(mail: dict[str, Any], problems: list[str], pictures: list[Pictures]) -> Rendered:
    for section, theirs in zip(mail["sections"], pictures, strict=True):
        section["pictures"] = [shown for name, data in theirs if (shown := _picture(name, data))]
    mail["fonts"] = [name for name in _PREFERRED if name in _FONTS.families()]
    try:
        # PDF/A allows no missing glyph, and is Typst's only way to tell of one.
        return Rendered(_compiled(mail, problems, "a-2b"), problems)
    except typst.TypstError as error:
        problems = problems + [NO_FONT] * ("could not be displayed" in error.message)
        return Rendered(_compiled(mail, problems, "1.7"), problems)


def _compiled(mail: dict[str, Any], problems: list[str], standard: "typst.PDFStandard") -> bytes:
    warnings = [
        f"This is not the whole message: {problem}. See the eml file beside it." for problem in problems
    ]
    inputs = {"mail": json.dumps(mail | {"warnings": warnings})}
    pdf = typst.compile(
        _TEMPLATE, font_paths=_FONTS, sys_inputs=inputs, pdf_standards=standard, pdf_tags=False
    )
    assert isinstance(pdf, bytes)
    return pdf


def _picture(name: str, data: bytes) -> dict[str, Any] | None:
    """Typst gets only pixels that Pillow has written. None for what is no picture; it is beside the PDF as a file."""
    try:
        with Image.open(BytesIO(data), formats=FORMATS) as opened:
            opened.draft("RGB", _PIXELS)
            if opened.width * opened.height > MAX_PIXELS:
                return None
            picture = ImageOps.exif_transpose(opened).convert("RGBA")
    except Exception:  # Pillow's readers raise all kinds.
        return None
    picture.thumbnail(_PIXELS)
    jpeg, (width, height) = BytesIO(), picture.size
    Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB").save(
        jpeg, "JPEG", quality=85
    )
    size = f'width="{width}" height="{height}"'
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size}><image {size} href="{source}"/></svg>'
    return {"name": name, "svg": svg, "width": min(width * 0.75, _POINTS, 1.35 * _POINTS * width / height)}
