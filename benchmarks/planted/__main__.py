"""python -m benchmarks.planted IMAGES --classes A,B,C,D --props P1 ... P6 --work DIR

Each scenario's figures are added to a file in DIR as they come, so a run can be continued.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

from conxp.data.classes import readable

from .cues import Cue, all_cues, writing
from .models import MODELS
from .scenarios import SITUATIONS, plant
from .scoring import PARTS, score_innocent, score_planted
from .styles import score_style
from .tables import summarise
from .tasks import read_task

WRITING = ("text", "lettering", "caption", "label", "tag", "subtitle", "headline", "watermark", "brand name")


def arguments() -> argparse.Namespace:
    def items(text: str) -> list[str]:
        return [item for item in text.split(",") if item]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="A folder of class folders")
    parser.add_argument("--classes", type=items, required=True, help="Three or more of them")
    parser.add_argument("--props", type=Path, nargs=6, required=True, help="Folders of other photographs")
    parser.add_argument("--work", type=Path, required=True, help="For the pictures, weights and figures")
    parser.add_argument("--styles", type=Path, help="A folder of STYLE/CLASS/, such as PACS")
    parser.add_argument("--part", choices=["tuning", "aside"], default="aside", help="Which half of the cues")
    parser.add_argument(
        "--sizes", type=items, default="55,55,30", help="Train, test and fresh images a class"
    )
    parser.add_argument("--zoom", type=float, default=0.3, help="The share of each side that is kept")
    parser.add_argument("--models", type=items, default=MODELS)
    parser.add_argument("--situations", type=items, default=SITUATIONS)
    parser.add_argument("--cues", type=items, help="Only these")
    parser.add_argument("--measure", type=items, default=PARTS, help=f"Any of {','.join(PARTS)}")
    parser.add_argument("--figures", default="figures.jsonl", help="The file's name")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    options.work.mkdir(parents=True, exist_ok=True)
    task = read_task(options.images, sorted(options.classes), [*map(int, options.sizes)], options.zoom)
    single = all_cues(options.props)[options.part]
    planted = [[cue] for cue in single] + [[single[0], single[9]], [single[3], single[-1]]]
    written = [[Cue(f"the words {name}", "mark", writing(readable(name)), WRITING)] for name in task.classes]
    path = options.work / options.figures
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def record(about: dict[str, str], measure) -> None:
        if not any(about.items() <= row.items() for row in rows):
            started = time.perf_counter()
            rows.append(about | measure())
            print(f"{time.perf_counter() - started:.0f} s", rows[-1], flush=True)
            with path.open("a") as file:
                print(json.dumps(rows[-1]), file=file)

    for model, situation in itertools.product(options.models, options.situations):
        groups = written * (situation == "mistakes") if model == "zero-shot" else planted
        groups = {"decoy": planted[: len(single)], "wrong labels": [[]] * 8}.get(situation, groups)
        for turn, cues in enumerate(groups):
            name = " and ".join(cue.name for cue in cues) or f"draw {turn}"
            score = score_planted if situation in SITUATIONS[:2] else score_innocent

            def measure(model=model, situation=situation, turn=turn, cues=cues, score=score):
                scenario = plant(task, cues, situation, model, turn, options.work)
                return score(scenario, situation in ("looks fine", "decoy"), options.measure)

            if not options.cues or name in options.cues:
                record(
                    {"images from": task.name, "model": model, "situation": situation, "cue": name}, measure
                )
    for style, turn in itertools.product(
        sorted(options.styles.iterdir()) if options.styles else (), range(2)
    ):
        about = {"model": "probe", "situation": "styles", "cue": f"{style.name} {turn}"}
        record(about, lambda s=style, t=turn: score_style(options.styles, s.name, t, "probe", options.work))
    print(summarise(rows))


main()
