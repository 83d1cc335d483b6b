"""Small copies of the images that a report shows. A run's folder keeps them, for when the images are gone."""

import io
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from conxp.data.images import ImageSet
from conxp.data.pictures import file_key
from conxp.errors import ConxpError

SIDE = 224
MOST, MOST_BYTES = 2000, 8_000_000
"""For one page. They bound the time that it takes as well as its size."""


def make_thumbnails(
    images: ImageSet, rows: Iterable[int], saved: Mapping[bytes, bytes], most_bytes: int = MOST_BYTES
) -> dict[int, bytes]:
    """JPEGs for the rows, in order, while they fit. One that is gone or changed, and not saved, is empty."""
    rows, made, size = list(dict.fromkeys(rows))[:MOST], {}, 0
    # A user's data set may not be safe to read from two threads.
    with ThreadPoolExecutor(4 if images.root else 1) as pool:
        thumbnails = pool.map(lambda row: saved.get(images.keys[row]) or _thumbnail(images, row), rows)
        for row, thumbnail in zip(rows, thumbnails, strict=True):
            if (size := size + len(thumbnail)) > most_bytes:
                pool.shutdown(cancel_futures=True)
                break
            made[row] = thumbnail
    return made


def _thumbnail(images: ImageSet, row: int) -> bytes:
    try:
        if images.root and file_key(images.item(row)) != images.keys[row]:
            return b""
        picture = images.open(row, at_least=SIDE * 3 // 4)  # the short side
    except ConxpError, OSError:
        return b""
    picture.thumbnail((SIDE, SIDE))
    picture.info.clear()  # a comment in the file is no part of the report
    tiny, content = max(picture.size) <= SIDE * 0.3, io.BytesIO()
    picture.save(content, "JPEG", quality=90 if tiny else 72, subsampling=0 if tiny else 2, optimize=True)
    return content.getvalue()


def pack_thumbnails(thumbnails: Mapping[bytes, bytes]) -> bytes:
    columns = {"sha256": list(thumbnails), "jpeg": list(thumbnails.values())}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({name: pa.array(cells, pa.binary()) for name, cells in columns.items()}), sink)
    return sink.getvalue().to_pybytes()


def read_thumbnails(path: Path) -> dict[bytes, bytes]:
    """By the SHA-256 of each image. What cannot be read is made again, if the images are there."""
    try:
        columns = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False).to_pydict()
        return dict(zip(columns["sha256"], columns["jpeg"], strict=True))
    except OSError, ValueError, KeyError:
        return {}
