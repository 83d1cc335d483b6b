"""Which words are relevant to a behaviour, according to a language model that the user names."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from conxp.analysis.judgements import Relevance, labels_of
from conxp.behaviors.cells import Behavior
from conxp.data.cache import cache_folder, digest, write_cached
from conxp.data.textfiles import fold
from conxp.errors import ConxpError

KEY_VARIABLE = "CONXP_LLM_KEY"
THIS_MACHINE = re.compile(r"(.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|::1")
HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
WORDS_PER_REQUEST = 100
THOUGHTS = re.compile(r"^.*</think(ing)?>", re.S)  # some servers leave out the opening tag
PROMPT = """\
An image classifier is being reviewed. The images in question: {situation}
For each word below, decide whether a careful person could reasonably take what it names as visual evidence \
for {target}. Backgrounds and things that merely tend to appear nearby are not evidence.
Reply with one JSON object and nothing else. Its keys are the words exactly as given, and each value is true \
(evidence) or false (not evidence). Leave out any word that you cannot judge.
Words: {words}"""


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
            labels = labels_of((_json_object(path.read_text(errors="replace")) or {}).get("labels"), None)
        missing = [word for word in words if fold(word) not in labels]
        size = WORDS_PER_REQUEST
        while asked := missing[:size]:
            reply = self._ask(PROMPT.format(**question, words=json.dumps(asked, ensure_ascii=False)))
            found = _json_object(reply)
            if found is None and (not reply or reply.count("{") > reply.count("}")):
                if not (size := len(asked) // 2):
                    raise ConxpError(
                        f"{self.name}'s replies are cut short or empty. Raise its server's limit of tokens."
                    )
                continue
            if not (answers := labels_of(found, asked)) and (found is None or not labels):
                raise ConxpError(f"{self.name} judged none of the words. Its reply began: {reply[:80]!r}.")
            del missing[:size]
            labels |= answers
            write_cached(path, json.dumps({"source": source, "labels": labels}).encode())
        return Relevance({word: labels[fold(word)] for word in words if fold(word) in labels}, source)

    def _ask(self, prompt: str) -> str:
        """The reply without the model's thoughts. It is empty if it was cut before it held an answer."""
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
            choice = reply.choices[0]
            answer = THOUGHTS.sub("", choice.message.content or "").partition("<think")[0].strip()
            return "" if choice.finish_reason == "length" and _json_object(answer) is None else answer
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


def _json_object(text: str) -> dict[str, Any] | None:
    """Models like to put a code fence or a sentence around it."""
    try:
        return json.loads(text[text.index("{") : text.rindex("}") + 1])
    except ValueError:
        return None
