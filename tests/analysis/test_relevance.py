"""Relevance labels, from a file and from a language model on a local server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from made_up import made_up_run

import conxp
from conxp import ConxpError
from conxp.analysis.judgements import read_relevance


@pytest.fixture(scope="module")
def run():
    return made_up_run()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Replies with `server.reply`, and keeps each request's headers and body."""
    pytest.importorskip("openai")
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("CONXP_LLM_KEY", raising=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, str(self.headers), body))
            self.send_response(server.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            asked = json.loads(body["messages"][0]["content"].rpartition("Words: ")[2])
            reply = server.reply(asked) if callable(server.reply) else server.reply
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 200
        server.model = conxp.LanguageModel(f"http://127.0.0.1:{server.server_port}/v1", "judge")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_models_labels_are_marked_cached_and_never_guessed(run, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another")
    monkeypatch.setenv("OPENAI_ORG_ID", "meant-for-another")
    server.reply = 'Here:\n```json\n{"Snout": true, "leash": "no", "sofa": null, "pizza": true}\n```'
    mistake = run.behavior("cat", "dog")
    labels, source = server.model.relevance(mistake, ["snout", "leash", "sofa", "snow"])
    assert labels == {"snout": True, "leash": False} and source == "model-labelled by judge"
    ((path, headers, body),) = server.requests
    assert path == "/v1/chat/completions" and body["model"] == "judge" and "meant-for-another" not in headers
    assert "'dog'" in body["messages"][0]["content"]

    assert server.model.relevance(mistake, ["leash", "snout"]).labels == labels and len(server.requests) == 1
    frame = conxp.analyze(run, mistake).validity(server.model).set_index(["kind", "explanation"])
    assert '"leash"' not in server.requests[1][2]["messages"][0]["content"]
    assert frame.loc["cxp", "leash(+)"][["verdict", "labels"]].tolist() == ["implausible", source]
    assert "unknown" in set(frame["verdict"])

    server.reply = '{"snout": false}'
    assert server.model.relevance(run.behavior("cat"), ["snout"]).labels == {"snout": False}


def test_a_server_that_does_not_answer_is_an_error(run, server):
    server.reply = "I cannot help with that."
    with pytest.raises(ConxpError, match="judged none"):
        server.model.relevance(run.behaviors[0], ["snout"])
    server.status = 401
    with pytest.raises(ConxpError, match="CONXP_LLM_KEY"):
        server.model.relevance(run.behaviors[0], ["snout"])
    with pytest.raises(ConxpError, match="http://"):
        conxp.LanguageModel("", "judge")


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_thoughts_are_skipped_and_a_reply_cut_short_is_asked_again(run, server, opening):
    words = [f"word {number}" for number in range(130)]
    thoughts = opening + 'Perhaps {"word 0": false}?</think>'
    server.reply = lambda asked: (thoughts + json.dumps(dict.fromkeys(asked, True)))[:800]
    assert server.model.relevance(run.behaviors[0], words).labels == dict.fromkeys(words, True)
    for reply, cause in ('<think>{"fur": true}', "cut short"), ("No.", "judged none"):
        server.reply = reply
        with pytest.raises(ConxpError, match=cause):
            server.model.relevance(run.behaviors[0], ["word 0", "fur", "snow"])


def test_a_row_for_a_behaviour_outranks_a_general_one(run, tmp_path):
    path = tmp_path / "words.csv"
    lines = ["Labels", "", "Word;Relevant;Behaviour", "Snout;YES;", "snout;no;Cat", "sofa;;", "leash;0,00;"]
    path.write_text("\r\n".join([*lines, "snow;1;cat mistaken for dog"]), "utf-8-sig")
    assert read_relevance(path, run.behavior("cat"), run.behaviors).labels == {"snout": False, "leash": False}
    mistake = read_relevance(path, run.behavior("cat", "dog"), run.behaviors)
    assert mistake.labels == {"snout": True, "leash": False, "snow": True}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("snout,maybe,", "line 2: 'maybe'"),
        ("snout,yes,\nSnout,no,", "line 3: 'Snout' is both"),
        ("snout,-1,", "line 2: '-1'"),
        ("snout,yes,cow", "no behaviour 'cow'"),
        ("pizza,yes,", "none of the 8 words"),
    ],
)
def test_a_doubtful_file_is_refused(run, tmp_path, rows, message):
    (tmp_path / "words.csv").write_text(f"concept,relevant,behavior\n{rows}\n")
    with pytest.raises(ConxpError, match=message):
        conxp.analyze(run, "cat").plausibility(tmp_path / "words.csv")


def test_only_the_named_address_hears_anything(run, server, monkeypatch):
    """The proxy is the same server, which would be asked for the whole address and not a path."""
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy", raising=False)
    for name in "HTTP_PROXY", "http_proxy":
        monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: meant-for-another\nAuthorization: meant-for-another")
    monkeypatch.setenv("CONXP_LLM_KEY", "ours")
    server.reply = '{"snout": true}'
    server.model.relevance(run.behaviors[0], ["snout"])
    ((path, headers, _),) = server.requests
    assert path == "/v1/chat/completions" and "Bearer ours" in headers and "meant-for-another" not in headers

    server.status = 307
    with pytest.raises(ConxpError, match="gave no answer"):
        server.model.relevance(run.behaviors[0], ["sofa"])
    assert len(server.requests) == 2


@pytest.mark.parametrize("address", ["http://", "http://127.0.0.1:port/v1", "http://[::1/v1", "localhost:1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ConxpError, match="http://"):
        conxp.LanguageModel(address, "judge")


def test_a_mapping_is_read_like_a_file(run):
    analysis = conxp.analyze(run, "cat", "dog")
    expected = analysis.validity({"leash": False, "snout": True})
    assert analysis.validity({"Leash": "no", "snout": 1.0, "sofa": float("nan"), "rust": None}).equals(
        expected
    )
    for labels, message in ({"leash": "maybe"}, "maybe"), ({"pizza": True}, "none of"), (None, "a mapping"):
        with pytest.raises(ConxpError, match=message):
            analysis.plausibility(labels)
