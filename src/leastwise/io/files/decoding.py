"""Stage 1: from a file's bytes to UTF-8 blocks of whole records, split at the same offsets on every pass."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from typing import Any, BinaryIO

lazy from charset_normalizer import from_bytes

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.paths import Origin

TAIL_BYTES = 1 << 16  # the last block has at least so many, so that it holds the whole footer
_MAX_RECORD_BYTES = 1 << 26
_RATIO_SAMPLE_BYTES = 1 << 23
_COMPRESSIONS: dict[bytes, tuple[str, Any]] = {
    rb"\x1f\x8b": ("gzip", gzip),
    rb"\x28\xb5\x2f\xfd": ("zstd", zstd),
    rb"BZh\d1AY": ("bzip2", bz2),
    rb"\xfd7zXZ": ("xz", lzma),
}


def open_binary_file(origin: Origin) -> BinaryIO:
    return io.BytesIO(origin) if isinstance(origin, bytes) else origin.open("rb")


def get_file_size(origin: Origin) -> int:
    return len(origin) if isinstance(origin, bytes) else origin.stat().st_size


@contextmanager
def open_decompressed(raw: BinaryIO) -> Iterator[BinaryIO]:
    """Yield the decompressed stream, or `raw` itself if it is not compressed."""
    signature = raw.read(8)
    raw.seek(0)
    name, module = next((codec for magic, codec in _COMPRESSIONS.items() if re.match(magic, signature)), ("", None))
    if module is None:
        yield raw
        return
    try:
        with module.open(raw) as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise LeastwiseError(f"It is a damaged or truncated {name} file: {error}.") from None


def read_bytes(origin: Origin, size: int = -1) -> bytes:
    """Return the first `size` decompressed bytes; by default, all."""
    with open_binary_file(origin) as raw, open_decompressed(raw) as file:
        return file.read(size)


def estimate_decompressed_size(origin: Origin) -> int:
    """Extrapolate from the compression ratio of the first megabytes."""
    with open_binary_file(origin) as raw, open_decompressed(raw) as file:
        ratio = 1 if file is raw else len(file.read(_RATIO_SAMPLE_BYTES)) / raw.tell()
    return int(ratio * get_file_size(origin))


def read_blocks(origin: Origin, size: int, encoding: str | None, quote: bytes = b"") -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of about `size` bytes that end between records, each with whether it is the last."""
    chunks = _decode_chunks(origin, size, encoding)
    remainder, chunk = b"", next(chunks, b"")
    for next_chunk in chunks:
        if len(next_chunk) < min(size // 2, TAIL_BYTES):
            chunk += next_chunk
            continue
        chunk = remainder + chunk
        if end := find_record_boundary(chunk, len(chunk), quote):
            yield chunk[:end], False  # no copy in the usual case, where this is the whole chunk
        remainder, chunk = chunk[end:], next_chunk
        if len(remainder) > _MAX_RECORD_BYTES:
            raise LeastwiseError(f"It has a row of over {_MAX_RECORD_BYTES >> 20} MB. Check for an unclosed quote.")
    yield remainder + chunk, True


def find_record_boundary(block: bytes, limit: int, quote: bytes) -> int:
    """Return the offset after the last line break before `limit` that is outside quotes, or 0."""
    newline = b"\n" if b"\n" in block else b"\r"
    end = line_end = block.rfind(newline, 0, limit - (newline == b"\r" and limit > 0)) + 1
    quote_count = block.count(quote, 0, end) if quote and quote in block else 0
    while quote_count % 2:
        start = block.rfind(newline, 0, block.rfind(quote, 0, end)) + 1
        line, end = block[start:end], start
        quote_count -= line.count(quote)
        if quote_count % 2 == 0 and not re.search(rb"(?:^|\W)" + quote, line):
            return line_end  # an inch mark, which opens no field
    return end


def skip_lines(block: bytes, count: int) -> int:
    """Return the offset after `count` lines."""
    line_ends = zip(range(count), re.finditer(rb"\r\n?|\n|\Z", block), strict=False)
    return max((match.end() for _, match in line_ends), default=0)


def _decode_chunks(origin: Origin, size: int, encoding: str | None) -> Iterator[bytes]:
    decoder = None
    try:
        with open_binary_file(origin) as raw, open_decompressed(raw) as file:
            while chunk := file.read(_extend_to_line_end(raw, size) if file is raw else size):
                if not decoder and (encoding or not chunk.isascii()):  # ASCII is UTF-8 already
                    while (chunk[-1] > 127 or len(chunk) % 2) and (byte := file.read(1)):  # complete the character
                        chunk += byte
                    decoder = codecs.getincrementaldecoder(encoding or _detect_encoding(chunk))()
                yield decoder.decode(chunk).encode() if decoder else chunk
        if decoder:
            decoder.decode(b"", True)
    except UnicodeError as error:
        raise LeastwiseError(t"It cannot be decoded: {error}. Pass, say, {Option('encoding', 'cp1252')}.") from None


def _extend_to_line_end(file: BinaryIO, size: int) -> int:
    """Return `size` plus the rest of that line, so that the chunk need not be split and copied."""
    start = file.tell()
    file.seek(start + size)
    size += len(file.readline(1 << 16))
    file.seek(start)
    return size


def _detect_encoding(chunk: bytes) -> str:
    # A table of numbers is not prose, so the library's scoring of natural language is turned off.
    encodings = ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(
        chunk, steps=1, chunk_size=1, threshold=100, cp_isolation=encodings, preemptive_behaviour=False
    )
    if (best := matches.best()) is None:
        example = Option("encoding", "cp932")
        raise LeastwiseError(t"It is not UTF-8, UTF-16 or Windows-1252 text. Name its encoding, as in {example}.")
    return best.encoding
