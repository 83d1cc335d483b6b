"""What to do next with a run, as commands to copy, which the terminal and the report share."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from conxp.behaviors.cells import Behavior
from conxp.models.loading.libraries import runs_code
from conxp.runs.cause import Cause
from conxp.runs.run import Run
from conxp.runs.sentences import is_shortcut

HUNCH = "your hunch"


@dataclass(frozen=True)
class Steps:
    """A step that this run cannot take is None. With no folder, the commands say RUN."""

    run: Run
    folder: Path | None
    notebook: bool = False

    def command(self, name: str, *words: str) -> str:
        return shlex.join(["conxp", name, os.fspath(self.folder or "RUN"), *words])

    @property
    def in_python(self) -> bool:
        """The model or the images were objects, which no command can name."""
        subject, classifier = self.run.subject, self.run.subject.classifier
        unnamed = classifier.kind == "model" and not classifier.source.model
        return self.notebook or unnamed or (classifier.kind != "features" and not subject.images.root)

    @property
    def _again(self) -> list[str]:
        """A saved run imports no code, so the user must name it again."""
        classifier = self.run.subject.classifier
        model, preprocess = classifier.source.model, str(classifier.source.preprocess)
        is_code = classifier.kind == "model" and model and runs_code(model)
        return ["--model", model] * bool(is_code) + ["--preprocess", preprocess] * (":" in preprocess)

    @property
    def _has_own_images(self) -> bool:
        return not (self.run.subject.centered or self.run.subject.outside_reference)

    def fix(self, cause: Cause | None = None) -> str | None:
        """Of one cause, or of all that are confirmed and do harm."""
        subject = self.run.subject
        by_default = [each for each in self.run.causes if each.evidence == "confirmed" and is_shortcut(each)]
        if not (self._has_own_images and subject.judged.any() and (cause or by_default)):
            return None
        named = [cause.words[0]] if cause and by_default != [cause] else []
        out = (
            "fixed.onnx"
            if str(subject.classifier.source.model).lower().endswith(".onnx")
            else "fixed.safetensors"
        )
        if self.in_python:
            return f"conxp.fix({', '.join(['run', *map(repr, named)])}).save({out!r})"
        return self.command("fix", *self._again, *["--cause"] * len(named), *named, "--out", out)

    def ask(self) -> str | None:
        if not (self._has_own_images and self.run.subject.clip):  # a phrase takes CLIP
            return None
        return f"conxp.ask(run, {HUNCH!r})" if self.in_python else self.command("ask", HUNCH, *self._again)

    def analyze(self, behavior: Behavior) -> str | None:
        if self.notebook:
            return f"conxp.analyze(run, run.behaviors[{self.run.behaviors.index(behavior)}]).tables()"
        if behavior.predicted is None:
            return None
        label = ["--label", behavior.label] if behavior.label else []
        return self.command("analyze", *label, "--predicted", behavior.predicted, "--out", "analysis")

    def export(self) -> str:
        return (
            "conxp.export_csv(run, 'tables')" if self.notebook else self.command("report", "--csv", "tables")
        )

    def one_image(self) -> str | None:
        """It is followed by the path of any image, and gives that image a page of its own."""
        if self.in_python or self.run.subject.classifier.kind == "features":
            return None
        return shlex.join(["conxp", "explain", "--from", os.fspath(self.folder or "RUN"), *self._again])
