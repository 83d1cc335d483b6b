"""Which words are relevant to a behaviour, from the user's file or a language model that they name."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from conxp.analysis.behaviors import Behavior
from conxp.errors import ConxpError
from conxp.vision.cache import cache_folder, digest, write_cached
from conxp.vision.textfiles import YES_OR_NO, fold, plain_answer, read_table

COLUMNS = {
    "concept": ("word", "term", "concepts", "words"),
    "relevant": ("relevance", "is relevant", "relevant?"),
    "behavior": ("behaviour", "class"),
}
ANSWERS = {
    **YES_OR_NO,
    "relevant": True,
    **dict.fromkeys(("irrelevant", "not relevant"), False),
    **dict.fromkeys(("", "?", "unknown", "n/a", "na", "<na>", "nan", "none"), None),
}
KEY_VARIABLE = "CONXP_LLM_KEY"
THIS_MACHINE = re.compile(r"(.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|::1")
HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
WORDS_PER_REQUEST = 100
PROMPT = """\
An image classifier is being reviewed. The images in question: {situation}
For each word below, decide whether a careful person could reasonably take what it names as visual evidence \
for {target}. Backgrounds and things that merely tend to appear nearby are not evidence.
Reply with one JSON object and nothing else. Its keys are the words exactly as given, and each value is true \
(evidence) or false (not evidence). Leave out any word that you cannot judge.
Words: {words}"""


class Relevance(NamedTuple):
    labels: Mapping[str, bool]
    """A word that is not here is unknown."""
    source: str


def read_relevance(
    path: str | os.PathLike[str], behavior: Behavior, others: Sequence[Behavior] = ()
) -> Relevance:
    """From a table with the columns concept and relevant, and optionally behavior.

    A row that names the behaviour outranks one that names none. Rows that name any of `others` are skipped.
    """
    known = {name for each in (behavior, *others) for name in _names(each)}
    by_scope: dict[str, dict[str, bool]] = {}
    for line, cells in read_table(path, COLUMNS, optional=["behavior"]):
        answer, word, scope = (
            plain_answer(cells["relevant"]),
            fold(cells["concept"]),
            fold(cells.get("behavior", "")),
        )
        if answer not in ANSWERS or not word:
            problem = f"{cells['relevant']!r} is neither yes nor no" if word else "the concept is missing"
            raise ConxpError(f"{path}, line {line}: {problem}. Give a word, and yes, no or an empty cell.")
        if scope and scope not in known:
            raise ConxpError(
                f"{path}, line {line}: the run has no behaviour {cells['behavior']!r}. Name one as it is "
                f"printed, such as {behavior.name!r}, or leave the cell empty for all."
            )
        relevant, labels = ANSWERS[answer], by_scope.setdefault(scope, {})
        if relevant is not None and labels.setdefault(word, relevant) != relevant:
            raise ConxpError(f"{path}, line {line}: {cells['concept']!r} is both relevant and not. Keep one.")
    merged = {
        word: label for scope in ("", *_names(behavior)) for word, label in by_scope.get(scope, {}).items()
    }
    return Relevance(merged, "from a file")


def given_relevance(answers: Mapping[str, Any]) -> Relevance:
    """Each answer is read as a file's would be, since "no" and NaN are both true to Python."""
    for word, answer in answers.items():
        if plain_answer(str(answer)) not in ANSWERS:
            raise ConxpError(f"The relevance of {word!r} must be True, False or None, not {answer!r}.")
    return Relevance(_labels(dict(answers), None), "given")


def _names(behavior: Behavior) -> list[str]:
    """A class's name alone means its correctly classified images."""
    correct = behavior.label is not None and behavior.label == behavior.predicted
    return [fold(name) for name in [behavior.label or ""] * correct + [behavior.name]]


@dataclass(frozen=True)
class LanguageModel:
    """A model at an OpenAI-compatible address. It is sent words and class names, and never an image."""

    address: str
    name: str
    key: str | None = field(default=None, repr=False)
    """By default CONXP_LLM_KEY. OPENAI_API_KEY is never read, as the address may be anyone's."""

    def __post_init__(self) -> None:
        if not _host(self.address) or not self.name:
            raise ConxpError(
                "A language model needs its name and an address that starts with http:// or https://, "
                "such as http://localhost:11434/v1."
            )

    def relevance(self, behavior: Behavior, words: Sequence[str]) -> Relevance:
        """Answers are cached. A word that the reply leaves out is unknown, and is asked again next time."""
        question = _question(behavior)
        path = (
            cache_folder()
            / "relevance"
            / f"{digest(self.address, self.name, PROMPT, question).hex()[:32]}.json"
        )
        source, labels = f"model-labelled by {self.name}", {}
        if path.is_file():
            labels = _labels(_json_object(path.read_text(errors="replace")).get("labels"), None)
        missing = [word for word in words if fold(word) not in labels]
        for start in range(0, len(missing), WORDS_PER_REQUEST):
            asked = missing[start : start + WORDS_PER_REQUEST]
            reply = self._ask(PROMPT.format(**question, words=json.dumps(asked, ensure_ascii=False)))
            if not (answers := _labels(_json_object(reply), asked)) and not labels:
                raise ConxpError(f"{self.name} judged none of the words. Its reply began: {reply[:80]!r}.")
            labels |= answers
            write_cached(path, json.dumps({"source": source, "labels": labels}).encode())
        return Relevance({word: labels[fold(word)] for word in words if fold(word) in labels}, source)

    def _ask(self, prompt: str) -> str:
        try:
            import openai
        except ImportError as error:
            raise ConxpError("Asking a language model needs its client: pip install openai.") from error
        key = self.key or os.environ.get(KEY_VARIABLE) or "none"

        def strip(request: Any) -> None:
            """The client adds headers from OPENAI_* variables, which are meant for another address."""
            for name in set(request.headers) - HEADERS:
                del request.headers[name]
            request.headers["authorization"] = f"Bearer {key}"

        # A proxy or a redirect would take the words somewhere that the user did not name.
        transport = openai.DefaultHttpxClient(
            trust_env=not THIS_MACHINE.fullmatch(_host(self.address)),
            follow_redirects=False,
            event_hooks={"request": [strip]},
        )
        try:
            with openai.OpenAI(
                base_url=self.address, api_key=key, http_client=transport, timeout=300
            ) as client:
                reply = client.chat.completions.create(
                    model=self.name, messages=[{"role": "user", "content": prompt}]
                )
            return reply.choices[0].message.content or ""
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ConxpError(
                f"{self.address} gave no answer ({str(error)[:200]}). Check the address, the model's name "
                f"and the key in {KEY_VARIABLE}."
            ) from error


def _host(address: str) -> str:
    """Empty unless it is a well-formed web address."""
    try:
        parts = urlsplit(str(address))
        valid = parts.scheme in ("http", "https") and parts.port != 0 and str(address).isprintable()
        return (parts.hostname or "") * valid
    except ValueError:
        return ""


def _question(behavior: Behavior) -> dict[str, str]:
    label, predicted = behavior.label, behavior.predicted
    if label is None and predicted is None:
        return {"situation": f"{behavior.name!r}.", "target": "that description"}
    truth = f"they show {label!r}" if label else "their true class is not known"
    answer = f", and the classifier answers {predicted!r}" if predicted else ""
    return {"situation": f"{truth}{answer}.", "target": f"the class {predicted or label!r}"}


def _json_object(text: str) -> dict[str, Any]:
    """Models like to put a code fence or a sentence around it."""
    try:
        return json.loads(text[text.index("{") : text.rindex("}") + 1])
    except ValueError:
        return {}


def _labels(answers: Any, asked: Sequence[str] | None) -> dict[str, bool]:
    pairs = answers.items() if isinstance(answers, dict) else ()
    labels = {fold(word): ANSWERS.get(plain_answer(str(answer))) for word, answer in pairs}
    wanted = labels if asked is None else set(map(fold, asked))
    return {word: label for word, label in labels.items() if label is not None and word in wanted}
