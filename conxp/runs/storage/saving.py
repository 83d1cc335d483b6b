"""A run as JSON, safetensors and Parquet, none of which can hold code. See docs/reference/run-format.md."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save

from conxp import __version__
from conxp.behaviors.coverage import Finding
from conxp.concepts.words import Concepts
from conxp.data.images import ImageSet
from conxp.engine.results import KINDS, Explanations, Result
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.answers.thresholds import one_output
from conxp.models.classifier import Classifier, Source
from conxp.models.heads import linear_head
from conxp.models.reopening import reopened
from conxp.models.subject import Subject
from conxp.oracles.logits import Head
from conxp.runs.cause import Advice
from conxp.runs.multi_label import MultiLabelRun, folder_of
from conxp.runs.run import ExplainedBehavior, Run
from conxp.runs.selection import Pool
from conxp.runs.settings import OPTIONS, OWN, Settings
from conxp.runs.storage.consistency import disagreement
from conxp.runs.storage.folders import FORMAT, MANIFEST, OUTPUTS, STAGING, WITHIN, write_folder
from conxp.runs.storage.packing import Arrays, pack, unpack

FORMAT_VERSION = 2
ARRAYS, EXPLANATIONS = "arrays.safetensors", "explanations.safetensors"
IMAGES, RESULTS = "images.parquet", "results.parquet"
LIBRARIES = ("numpy", "numba", "torch", "torchvision", "open_clip_torch", "timm", "pillow", "python-sat")
RESULT_FIELDS = [field.name for field in fields(Result) if field.name not in ("axps", "cxps")]
HEADS = ("head", "entry", "own_head")

manifests: WeakKeyDictionary[Run, set[bytes]] = WeakKeyDictionary()
"""Those that each run was saved with or loaded from, which tell whether a folder still holds it."""


def save_run(run: Run, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
    """A multi-label run is its whole model's, and each output's in a folder that shares the large files."""
    parts = run.parts if isinstance(run, MultiLabelRun) else ()
    pool = replace(run.pool, classes=None, captions=None)  # an output that has none must inherit none
    own = replace(run, pool=pool, behaviors=(), causes=()) if parts else run
    folders, written = [folder_of(part.subject) for part in parts], []
    files, manifest, arrays = _contents(own, {}, {})
    for name, part in zip(folders, parts, strict=True):
        theirs, said, _ = _contents(part, arrays, {WITHIN: manifest["files"][ARRAYS]})
        written.append(_signed(said))
        files |= {f"{name}/{file}": content for file, content in (theirs | {MANIFEST: written[-1]}).items()}
    listed = {OUTPUTS: dict(zip(folders, map(_sha256, written), strict=True))} if parts else {}
    write_folder(user_path(folder), files, content := _signed(manifest | listed), overwrite)
    for each, signed in zip((run, *parts), (content, *written), strict=True):
        manifests.setdefault(each, set()).add(signed)


def _contents(
    run: Run, shared: Arrays, within: dict[str, str]
) -> tuple[dict[str, bytes], dict[str, Any], Arrays]:
    """Its files, its manifest and its arrays. One output's run keeps the whole model, and its own number."""
    subject = run.subject
    if whole := subject.whole:
        run = replace(run, subject=replace(whole, notes=subject.notes, map_quality=subject.map_quality))
    vocabularies: list[Concepts] = []
    for vocabulary in (run.found, *(behavior.vocabulary for behavior in run.behaviors)):
        vocabularies += [vocabulary] if vocabulary is not None and vocabulary not in vocabularies else []
    arrays = _arrays(run)
    parts = {
        "vocabularies": tuple(vocabularies),
        "causes": run.causes,
        "advice": run.advice,
        "pool": run.pool.concepts,
    }
    packed = {name: pack(part, name, arrays) for name, part in parts.items()}
    files = {
        ARRAYS: _safetensors(
            {k: v for k, v in arrays.items() if k not in shared or not np.array_equal(v, shared[k])}
        ),
        EXPLANATIONS: _safetensors(dict(_explanation_arrays(run.behaviors))),
        **({} if within else {IMAGES: _parquet(_image_columns(run.subject))}),
        RESULTS: _parquet(_result_columns(run.behaviors)),
    }
    manifest = (
        {"format": FORMAT, "version": FORMAT_VERSION, **within}
        | _manifest(run, vocabularies)
        | ({"output": subject.output} if whole else {})
        | packed
        | {"files": {name: _sha256(content) for name, content in files.items()}}
    )
    return files, manifest, arrays


def _signed(manifest: dict[str, Any]) -> bytes:
    return json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1).encode()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of what it says, however it is laid out."""
    said = json.loads(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}))
    return _sha256(json.dumps(said, sort_keys=True).encode())


def _manifest(run: Run, vocabularies: list[Concepts]) -> dict[str, Any]:
    subject, images = run.subject, run.subject.images
    return {
        "libraries": {"conxp": __version__} | {name: version(name) for name in LIBRARIES},
        "models": subject.about,
        "settings": _options(run.settings),
        "classes": subject.classes,
        **({"thresholds": subject.thresholds} if subject.thresholds else {}),
        **{name: _head_layers(getattr(subject, name)) for name in HEADS},
        "features": {"centered": subject.centered, "outside_reference": subject.outside_reference},
        "images": {
            "root": images.root and str(images.root),
            "classes": images.classes,
            "outputs": subject.outputs,
            "skipped": dict(images.skipped),
            "white": images.white,
            "table": subject.table,
        },
        "behaviors": [
            {
                "name": behavior.name,
                "label": behavior.label,
                "predicted": behavior.predicted,
                "settings": _options(behavior.settings),
                "vocabulary": vocabularies.index(behavior.vocabulary),
                "survivors": behavior.survivors,
                "axps": [asdict(finding) for finding in behavior.axps],
                "cxps": [asdict(finding) for finding in behavior.cxps],
            }
            for behavior in run.behaviors
        ],
        "exact": run.pool.exact,
        "found": run.found is not None,
    }


def _options(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in OPTIONS}


def _arrays(run: Run) -> Arrays:
    subject, pool = run.subject, run.pool
    arrays = {
        "features": subject.features,
        "extra_reference": subject.extra_reference,
        "to_clip": subject.to_clip,
        "clip_center": subject.clip_center,
        "clip_embeddings": subject.clip_embeddings,
        "pool.classes": pool.classes,
        "pool.captions": pool.captions,
        "pool.weights": pool.weights,
        "pool.near_class": pool.near_class,
        "pool.order": run.order,
    }
    for name in HEADS:
        if _head_layers(head := getattr(subject, name)):
            arrays |= {f"{name}.{key}": value.cpu().numpy() for key, value in head.state_dict().items()}
    return {name: array for name, array in arrays.items() if array is not None}


def _head_layers(head: Head) -> list[str]:
    """The kinds of its layers, if they are all linear or ReLU. Any other head is code, and is not saved."""
    layers = list(head) if type(head) is torch.nn.Sequential else [head]
    kinds = {torch.nn.Linear: "linear", torch.nn.ReLU: "relu"}
    return [kinds[type(layer)] for layer in layers] if all(type(layer) in kinds for layer in layers) else []


def _saved_head(prefix: str, layers: Sequence[str], arrays: Arrays) -> Any:
    def linear(name: str) -> torch.nn.Linear:
        bias = torch.tensor(arrays[f"{name}.bias"]) if f"{name}.bias" in arrays else None
        return linear_head(torch.tensor(arrays[f"{name}.weight"]), bias)

    if f"{prefix}.weight" in arrays:
        return linear(prefix)
    built = [
        linear(f"{prefix}.{i}") if kind == "linear" else torch.nn.ReLU() for i, kind in enumerate(layers)
    ]
    return torch.nn.Sequential(*built) if built else None


def _explanation_arrays(behaviors: Sequence[ExplainedBehavior]) -> Iterator[tuple[str, np.ndarray]]:
    for index, behavior in enumerate(behaviors):
        yield f"{index}.signs", behavior.signs
        for kind in KINDS:
            yield f"{index}.{kind}.bits", np.concatenate([r.of(kind).bits for r in behavior.results])
            yield f"{index}.{kind}.codes", np.concatenate([r.of(kind).codes for r in behavior.results])


def _image_columns(subject: Subject) -> dict[str, Any]:
    images = subject.images
    # Parquet's strings are UTF-8, and a file's name need not be.
    names = [os.fsencode(name) for name in images.names]
    return {
        "path": [name.decode(errors="replace") for name in names],
        "raw_path": pa.array([None if name.isascii() else name for name in names], pa.binary()),
        "sha256": [key.hex() for key in images.keys],
        "split": list(images.splits),
        "label": images.labels.tolist(),
        "prediction": subject.predictions.tolist(),
    }


def _result_columns(behaviors: Sequence[ExplainedBehavior]) -> dict[str, Any]:
    results = [result for behavior in behaviors for result in behavior.results]
    return {
        "behavior": [index for index, behavior in enumerate(behaviors) for _ in behavior.results],
        "row": [row for behavior in behaviors for row in behavior.rows.tolist()],
        **{f"{kind}s": [len(result.of(kind)) for result in results] for kind in KINDS},
        **{name: [getattr(result, name) for result in results] for name in RESULT_FIELDS},
        # Sets of over 63 concepts do not fit Parquet's integers.
        "flips": [[*map(str, result.flips)] for result in results],
    }


def _safetensors(arrays: Arrays) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def _parquet(columns: dict[str, Any]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class _Opened(NamedTuple):
    run: Run
    manifest: dict[str, Any]
    arrays: Arrays


def load_run(
    folder: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    head: Head | None = None,
    eraser: Any = None,
    method: Any = None,
    model: Any = None,
    weights: str | os.PathLike[str] | None = None,
    preprocess: Any = None,
) -> Run:
    """Needs no model, image or network. `images` is the images' folder, if it has moved.

    A head of anything but linear and ReLU layers is code, and is not saved: pass it as `head` to use oracles.
    The same goes for an `eraser` or a `method` of your own. Maps and fixes need the model, which is loaded
    again by its name; if it had none, or was built by code, pass `model` and `preprocess`, and `weights`
    if they have moved.
    """
    folder = user_path(folder)
    if images is not None and not user_path(images).is_dir():
        raise ConxpError(f"{images} is not a folder. Give the one that the run's images have moved to.")

    def settings(saved: dict[str, Any]) -> Settings:
        code = {"eraser": eraser, "method": method}
        return Settings().changed(**saved | {k: v for k, v in code.items() if v and saved[k].endswith(OWN)})

    def opened(folder: Path, outer: _Opened | None = None) -> _Opened:
        manifest, content = _read_manifest(folder)
        if WITHIN in manifest and outer is None:
            if not ((above := folder.resolve().parent.parent) / MANIFEST).is_file():
                raise ConxpError(
                    f"{folder} is one output of a multi-label run, and opens only inside that run's folder."
                )
            outer = opened(above)
        names = (ARRAYS, EXPLANATIONS, RESULTS, *[IMAGES] * (outer is None))
        files = {name: (folder / name).read_bytes() for name in names}
        if changed := [name for name in files if _sha256(files[name]) != manifest["files"][name]]:
            raise ValueError(f"{changed[0]} does not match its checksum")
        if outer and _sha256(content) not in outer.manifest[OUTPUTS].values():
            raise ValueError(f"{folder.name} belongs to another run")
        arrays = (outer.arrays if outer else {}) | load(files[ARRAYS])
        explanations, results = load(files[EXPLANATIONS]), _columns(files[RESULTS])
        if manifest["version"] == 1:
            concepts, vocabularies = _upgrade(manifest, arrays, explanations)
        else:
            concepts, vocabularies = (unpack(manifest[name], arrays) for name in ("pool", "vocabularies"))
        subject = (
            outer.run.subject if outer else _subject(manifest, arrays, _columns(files[IMAGES]), images, head)
        )
        if outer is None and any(given is not None for given in (model, weights, preprocess)):
            subject = reopened(subject, Source(model, weights, preprocess=preprocess))
        if "output" in manifest:
            notes, quality = tuple(manifest["models"]["notes"]), manifest["models"].get("map_quality")
            subject = replace(one_output(subject, manifest["output"]), notes=notes, map_quality=quality)
        known = [arrays.get(f"pool.{name}") for name in ("classes", "captions")]
        run = Run(
            subject,
            Pool(concepts, arrays["pool.weights"], arrays["pool.near_class"], manifest["exact"], *known),
            arrays["pool.order"],
            settings(manifest["settings"]),
            tuple(_behaviors(manifest, settings, vocabularies, explanations, results)),
            vocabularies[0] if manifest.get("found") else None,
            tuple(replace(cause, subject=subject) for cause in unpack(manifest.get("causes", []), arrays)),
            unpack(manifest.get("advice"), arrays) or Advice(),
        )
        last = arrays.get("head.weight", arrays.get(f"head.{len(manifest.get('head', ())) - 1}.weight"))
        counts = len(results["row"]), None if last is None else len(last)
        if "checksum" not in manifest and (part := disagreement(run, *counts)):
            raise ValueError(f"{MANIFEST} and the other files disagree about {part}")
        manifests[run] = {content}
        return _Opened(run, manifest, arrays)

    try:
        whole = opened(folder)
        if parts := [opened(folder / name, whole).run for name in whole.manifest.get(OUTPUTS, ())]:
            manifests[run := MultiLabelRun.of(whole.run.subject, parts)] = manifests[whole.run]
            return run
        return whole.run
    except ConxpError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise ConxpError(f"The run in {folder} is damaged ({error}). Run `conxp explain` again.") from error


def _upgrade(
    manifest: dict[str, Any], arrays: Arrays, explanations: Arrays
) -> tuple[Concepts, list[Concepts]]:
    """In format 1, a behaviour's words are places in the pool."""
    pool = Concepts(tuple(manifest["pool"]["words"]), arrays["pool.vectors"], arrays.get("pool.quality"))
    manifest["exact"], vocabularies = manifest["pool"]["exact"], []
    for index, entry in enumerate(manifest["behaviors"]):
        vocabularies.append(pool.take(explanations[f"{index}.vocabulary"]))
        if list(vocabularies[-1].words) != entry["vocabulary"]:
            raise ValueError(f"{MANIFEST} and the other files disagree about {entry['name']!r}")
        entry["vocabulary"] = index
    return pool, vocabularies


def _read_manifest(folder: Path) -> tuple[dict[str, Any], bytes]:
    if not (folder / MANIFEST).is_file():
        if (folder / STAGING).exists():
            raise ConxpError(f"The run in {folder} was interrupted. Run the same command again to finish it.")
        raise ConxpError(f"{folder} is not a run: it has no {MANIFEST}. `conxp explain --out` saves one.")
    manifest = json.loads(content := (folder / MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ConxpError(f"{folder} is not a run: its {MANIFEST} belongs to another program.")
    if manifest["version"] > FORMAT_VERSION:
        raise ConxpError(
            f"The run in {folder} has format {manifest['version']}, and this conxp ({__version__}) "
            f"reads up to format {FORMAT_VERSION}. Upgrade conxp."
        )
    if (manifest["version"] > 1 or "checksum" in manifest) and manifest.get("checksum") != _checksum(
        manifest
    ):
        raise ConxpError(
            f"{folder / MANIFEST} has been edited. Put it back as it was, or run `conxp explain` again. For "
            "images that have moved, give --images."
        )
    return manifest, content


def _columns(content: bytes) -> dict[str, list[Any]]:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).to_pydict()


def _subject(
    manifest: dict[str, Any],
    arrays: Arrays,
    table: dict[str, list[Any]],
    root: str | os.PathLike[str] | None,
    head: Head | None,
) -> Subject:
    about = manifest["images"]
    root = root or about["root"]
    paths = zip(table["path"], table["raw_path"], strict=True)
    images = ImageSet(
        tuple(os.fsdecode(raw or path) for path, raw in paths),
        np.array(table["label"], kind := np.int8 if "thresholds" in manifest else np.int64),
        tuple(about["classes"]),
        tuple(table["split"]),
        tuple(map(bytes.fromhex, table["sha256"])),
        user_path(root) if root else None,
        skipped=about["skipped"],
        white=about.get("white", 0),
    )
    models = manifest["models"]
    parts = {name: _saved_head(name, manifest.get(name, ()), arrays) for name in HEADS}
    parts |= {name: array for name, array in arrays.items() if "." not in name}
    parts["head"] = parts["head"] or head or _absent_head
    return Subject(
        Classifier.of(models),
        images,
        classes=tuple(manifest["classes"]),
        outputs=tuple(about["outputs"]),
        predictions=np.array(table["prediction"], kind),
        thresholds=tuple(manifest.get("thresholds", ())),
        clip=models.get("clip", ""),
        templates=tuple(models.get("templates", ())),
        map_quality=models.get("map_quality"),
        table=about.get("table", ""),
        notes=tuple(models.get("notes", ())),
        **parts,
        **manifest.get("features", {}),
    )


def _absent_head(features: torch.Tensor) -> torch.Tensor:
    raise ConxpError("This run's head is code, so it was not saved. Pass it: load_run(folder, head=...).")


def _behaviors(
    manifest: dict[str, Any],
    settings: Callable[[Any], Settings],
    vocabularies: Sequence[Concepts],
    arrays: Arrays,
    table: dict[str, list[Any]],
) -> Iterator[ExplainedBehavior]:
    end = 0
    for index, entry in enumerate(manifest["behaviors"]):
        signs = arrays[f"{index}.signs"]
        own = {name: column[end : end + len(signs)] for name, column in table.items()}
        end += len(signs)
        columns: dict[str, list[Any]] = {name: own[name] for name in RESULT_FIELDS if name in own}
        columns["flips"] = [tuple(map(int, flips)) for flips in own.get("flips", [()] * len(signs))]
        for kind in KINDS:
            cuts = np.cumsum(own[f"{kind}s"])[:-1]
            bits, codes = (np.split(arrays[f"{index}.{kind}.{part}"], cuts) for part in ("bits", "codes"))
            columns[f"{kind}s"] = [
                Explanations(kind, signs.shape[1], *of) for of in zip(bits, codes, strict=True)
            ]
        yield ExplainedBehavior(
            entry["name"],
            np.array(own["row"], np.int64),
            entry["label"],
            entry["predicted"],
            settings=settings(entry.get("settings", manifest["settings"])),
            vocabulary=vocabularies[entry["vocabulary"]],
            results=[Result(**{name: of[i] for name, of in columns.items()}) for i in range(len(signs))],
            signs=signs,
            axps=tuple(map(_finding, entry["axps"])),
            cxps=tuple(map(_finding, entry["cxps"])),
            survivors=entry["survivors"],
        )


def _finding(entry: dict[str, Any]) -> Finding:
    values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in entry.items()}
    return Finding(**values)
