"""Read the files of a multipart form.

All the files of a request share one temporary file. Starlette's own reader opens one for each, so that a few
large requests use up the process's file descriptors, and it drops a last file that is cut off in silence.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import IO

from fastapi import HTTPException
from python_multipart.multipart import MultipartParser, parse_options_header

USAGE = "Send images as multipart/form-data in the field `files`, as in: curl -F files=@photo.jpg"
NOT_WHOLE = f"The body is not a whole multipart form, so none of its files was classified. {USAGE}"
_NO_FILES = f"The request has no files. {USAGE}"
_FIELD = b"files"


@dataclass
class UploadedFile:
    """The `size` bytes from `start` in the request's `spool`."""

    name: str
    spool: IO[bytes]
    start: int
    size: int = 0

    def read(self) -> bytes:
        """Only one thread at a time may read the files of a request."""
        self.spool.seek(self.start)
        return self.spool.read(self.size)


async def read_form(
    content_type: str, body: AsyncIterator[bytes], spool: IO[bytes], max_files: int
) -> list[UploadedFile]:
    """Copy the form's files into `spool`, and list them in order.

    Raises:
        HTTPException: If the form is damaged or cut off, or holds anything but 1 to `max_files` files.
    """
    media_type, options = parse_options_header(content_type)
    if media_type.lower() != b"multipart/form-data":
        raise HTTPException(422, _NO_FILES)
    form = _Form(spool, max_files)
    try:
        parser = form.parser(options.get(b"boundary", b""))
        async for chunk in body:
            parser.write(chunk)
    except ValueError:  # the base of the parser's errors
        raise HTTPException(400, NOT_WHOLE) from None
    if not form.is_whole:
        raise HTTPException(400, NOT_WHOLE)
    if not form.files:
        raise HTTPException(422, _NO_FILES)
    return form.files


class _Form:
    """Collects what the parser finds. A header or a file may come in any number of pieces."""

    def __init__(self, spool: IO[bytes], max_files: int) -> None:
        self.files: list[UploadedFile] = []
        self.is_whole = False
        self._spool = spool
        self._max_files = max_files
        self._header_name = bytearray()
        self._header_value = bytearray()
        self._disposition = b""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_file,
                "on_part_data": self._extend_file,
                "on_end": self._end_form,
            },
        )

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _begin_file(self) -> None:
        _, options = parse_options_header(self._disposition)
        self._disposition = b""
        if b"name" not in options:
            raise HTTPException(400, NOT_WHOLE)
        if options[b"name"] != _FIELD or b"filename" not in options:
            field = _as_text(options[b"name"])
            raise HTTPException(422, f"The field {field!r} is not one of `files` with a file in it. {USAGE}")
        if len(self.files) == self._max_files:
            raise HTTPException(400, f"Too many files. Send at most {self._max_files:,} in a request.")
        self.files.append(UploadedFile(_as_text(options[b"filename"]), self._spool, self._spool.tell()))

    def _extend_file(self, data: bytes, start: int, end: int) -> None:
        self.files[-1].size += self._spool.write(data[start:end])

    def _end_form(self) -> None:
        self.is_whole = True


def _as_text(name: bytes) -> str:
    """Browsers and curl send UTF-8, and some older clients Latin-1."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")
