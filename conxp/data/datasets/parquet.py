"""Images in Parquet files, as Hugging Face keeps them.

They are unpacked into the cache, where a saved run finds them again.
"""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from conxp import progress
from conxp.data.cache import cache_folder, digest
from conxp.data.classes import split_in
from conxp.data.datasets.items import as_image, label_column, plain_label
from conxp.data.datasets.reading import Label, classes_of
from conxp.data.images import ImageSet, require_few_enough
from conxp.errors import ConxpError


def from_parquet(root: Path, shards: Sequence[Path]) -> ImageSet:
    """Without keys yet."""
    if (
        len(
            folders := sorted({str(s.parent.parent if split_in(s.parent.name) else s.parent) for s in shards})
        )
        > 1
    ):
        raise ConxpError(f"{folders[0]} and {folders[1]} may hold different data sets. Give one of them.")
    stamps = [(str(shard), shard.stat().st_size, shard.stat().st_mtime_ns) for shard in shards]
    home = cache_folder() / "datasets" / f"{root.name}-{digest(stamps).hex()[:16]}"
    names: list[str] = []
    labels: list[Label] = []
    splits: list[str] = []
    for shard in shards:
        stem = shard.relative_to(root).with_suffix("").as_posix()
        try:
            own = _unpacked(shard, home / stem, len(names))
        except (OSError, pa.ArrowException) as error:
            raise ConxpError(f"Cannot unpack {shard} into {home}: {error}") from error
        names += [f"{stem}/{row}" for row in range(len(own))]
        labels += own
        splits += [split_in(stem)] * len(own)
    if not names:
        raise ConxpError(f"{shards[0]} has no rows.")
    return ImageSet(tuple(names), *classes_of(labels), tuple(splits), (), home)


def _element(kind: Any) -> Any:
    """The kind of a column's cells, or of what they list."""
    return kind[0] if isinstance(kind, list) else kind.get("feature", kind)


def _unpacked(shard: Path, folder: Path, before: int) -> list[Label]:
    file = pq.ParquetFile(shard)
    require_few_enough(before + file.metadata.num_rows)
    schema = file.schema_arrow
    images = [field.name for field in schema if "binary" in str(field.type) and "list" not in str(field.type)]
    if not images:
        raise ConxpError(f"{shard} has no column of images. Save a table of paths and labels as CSV.")
    image = "image" if "image" in images else images[0]
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    features = {name: _element(kind) for name, kind in features.items()}
    listed = {name: kind["names"] for name, kind in features.items() if "names" in kind}
    column = label_column(*listed) or label_column(*(name for name in schema.names if name not in images))
    classes, labels = dict(enumerate(listed.get(column, ()))), list[Label]()
    folder.mkdir(parents=True, exist_ok=True)
    with progress.bar(f"Unpacking {shard.name}", file.metadata.num_rows) as advance:
        for row in (row for batch in file.iter_batches(64) for row in batch.to_pylist()):
            content, path = as_image(row[image]) or b"", folder / str(len(labels))
            content = (shard.parent / content).read_bytes() if isinstance(content, Path) else content
            if not path.exists() or path.stat().st_size != len(content):
                (partial := folder / f".{uuid.uuid4().hex}").write_bytes(content)
                partial.replace(path)
            labels.append((plain_label(row.get(column), f"Row {len(labels)} of {shard}"), classes))
            advance(1)
    return labels
