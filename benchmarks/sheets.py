"""Each listed cause beside its images, for a reader to judge: python benchmarks/sheets.py RUN OUT.png"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import conxp
from conxp.runs import sentences

SIDE, WITH, WITHOUT = 112, 8, 4


def sheet(run: conxp.Run) -> Image.Image:
    """Random images that the cause counts for, and after a gap some of its class that lack it."""
    subject, random = run.subject, np.random.default_rng(0)
    page = Image.new("RGB", ((WITH + WITHOUT) * SIDE + 24, max(len(run.causes), 1) * (SIDE + 26)), "white")
    for line, cause in enumerate(run.causes):
        own = np.flatnonzero((subject.predictions == cause.output) & (subject.labels == cause.output))
        having = cause.mistakes if len(cause.mistakes) else np.intersect1d(own, cause.rows)
        said = f"{line + 1}. {sentences.finding(cause, subject)} ({cause.evidence})"
        ImageDraw.Draw(page).text((2, line * (SIDE + 26) + 6), said, "black", ImageFont.load_default(15))
        lacking = np.setdiff1d(own, cause.rows)
        for left, rows, count in (0, having, WITH), (WITH * SIDE + 24, lacking, WITHOUT):
            for column, row in enumerate(random.permutation(rows)[:count]):
                picture = ImageOps.fit(subject.images.open(int(row)), (SIDE - 2, SIDE - 2))
                page.paste(picture, (left + column * SIDE, line * (SIDE + 26) + 26))
    return page


if __name__ == "__main__":
    sheet(conxp.load_run(sys.argv[1])).save(sys.argv[2])
