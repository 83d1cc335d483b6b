"""Loaders, streams and mappings of splits, as one data set that can be indexed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, IterableDataset, Subset, default_collate

from conxp.data.classes import split_in
from conxp.data.datasets.items import RANDOM, image_and_label, image_key
from conxp.data.pictures import as_array
from conxp.errors import ConxpError

MAX_STREAM_BYTES = 4 * 2**30


def indexed(source: Any) -> tuple[Any, Sequence[int], list[str]]:
    """The data set, the rows that are meant, and each row's split if there are any."""
    if isinstance(source, Mapping) and source and all(split_in(str(name)) for name in source):
        parts = {name: Subset(*indexed(part)[:2]) for name, part in source.items()}
        splits = [split_in(str(name)) for name, part in parts.items() for _ in part.indices]
        return ConcatDataset(parts.values()), range(len(splits)), splits
    if hasattr(source, "columns") and hasattr(source, "itertuples"):  # a data frame, with a path in each row
        return _from_frame(source)
    if isinstance(source, tuple) and len(source) == 2 and getattr(source[0], "ndim", 0) == 4:
        if len(source[0]) != len(source[1]):
            raise ConxpError(f"There are {len(source[0]):,} images, but {len(source[1]):,} labels.")
        return indexed(list(zip(*source, strict=True)))
    kind = type(source)
    loader = getattr(kind, "__iter__", None) is DataLoader.__iter__ and source.batch_sampler is not None
    if loader and not isinstance(source.dataset, IterableDataset):
        return _sampled(source)
    if not (isinstance(source, Mapping) or hasattr(kind, "columns")):
        if (
            hasattr(kind, "__len__")
            and hasattr(kind, "__getitem__")
            and not isinstance(source, IterableDataset)
        ):
            return source, range(len(source)), []
        if isinstance(source, Iterable):
            return indexed(_gathered(source))
    raise ConxpError(f"Images are a path, a loader or a data set with a length, not {kind.__name__}.")


def _from_frame(frame: Any) -> tuple[Any, Sequence[int], list[str]]:
    items = frame.to_dict("records")
    splits = [split_in(str(item.pop("split"))) for item in items if "split" in item]
    return items, range(len(items)), splits


def _sampled(loader: Any) -> tuple[Any, Sequence[int], list[str]]:
    """A sampler that leaves images out is followed, but not its order or its repeats."""
    dataset, batches, collate = loader.dataset, loader.batch_sampler, loader.collate_fn
    drawn = list(batches.sampler) if type(batches) is BatchSampler else [i for each in batches for i in each]
    rows = sorted(set(map(int, drawn))) if len(drawn) < len(dataset) else range(len(dataset))
    return dataset if collate is default_collate else _Collated(dataset, collate), rows, []


@dataclass
class _Collated:
    dataset: Any
    collate: Callable[[list[Any]], Any]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return _one_of(self.collate([self.dataset[row]]), 0)


def _one_of(batch: Any, place: int) -> Any:
    if isinstance(batch, Mapping):
        return {name: part[place] for name, part in batch.items()}
    return [part[place] for part in batch] if isinstance(batch, tuple | list) else batch[place]


def _items_of(stream: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each with its image, and out of its batch if it is in one."""
    for item in stream:
        if getattr(image := image_and_label(item)[0], "ndim", 0) == 4:
            yield from ((_one_of(item, place), image[place]) for place in range(len(image)))
        else:
            yield item, image


class _Gathered(list[Any]):
    """A stream's items. Unlike a list, it can hold the stream's class names too."""


def _gathered(stream: Iterable[Any]) -> _Gathered:
    items, size, keys = _Gathered(), 0, set()
    for item, image in _items_of(stream):
        items.append(item)
        keys.add(image_key(image))
        if (size := size + 1000 + as_array(image).nbytes) > MAX_STREAM_BYTES:
            raise ConxpError(
                f"A data set without an index is held in memory, and this one is over "
                f"{MAX_STREAM_BYTES >> 30} GiB. Give a sample of it."
            )
    new = [image_key(image) not in keys for _, image in islice(_items_of(stream), 64)]
    if 3 * sum(new) > len(new):  # a few may be, where a shuffled loader drops its last batch
        raise ConxpError(RANDOM)
    named = getattr(stream, "dataset", stream)
    vars(items).update({name: getattr(named, name, None) for name in ("classes", "features")})
    return items
