from pathlib import Path

import pytest

from conxp import ConxpError
from conxp.cli import options
from conxp.concepts.cav import read_tags
from conxp.concepts.words import read_words
from conxp.data import textfiles
from conxp.data.textfiles import read_list, read_table

WORDS = ["fur", "pointed ears", "café"]
COLUMNS = {"path": ("file name",), "label": ("class",)}
ROWS = [{"path": "a, b.png", "label": "cat"}, {"path": "c.png", "label": "dog"}]


def saved(tmp_path, content):
    path = tmp_path / "file.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        "fur\npointed ears\ncafé",
        "\ufefffur\r\npointed ears\r\ncafé\r\n",
        "fur\rpointed ears\rcafé\r",
        "\n  fur \n\npointed \xa0ears\t\ncafe\u0301\n\n",
        "fur\nFUR\npointed ears\nPointed_Ears\ncafé\n",
        "Concepts\nfur\npointed ears\ncafé\n",
        '"concept"\n"fur"\n"pointed ears"\n"café"\n',
        "Words to try:\nfur\npointed ears\ncafé\n",
        "Animals:\n- fur\n- pointed ears\n\nPlaces:\n  \n- café\n",
        "- Animals:\n  - fur\n  - pointed ears\n- Places:\n  - café\n",
        "- fur\n* pointed ears\n-café\n",
        "```\nfur\npointed ears\ncafé\nFur.\n```\n",
        "# mine\nfur\npointed ears\ncafé\n",
        'fur;;\n;;\n"pointed ears";;\ncafé;;\n',
        "fur; pointed ears; café\n",
        "fur,pointed ears,café",
        "\ufefffur\n\ufeffpointed ears\u200b\ncafé\n",
        '["fur", "pointed ears", "caf\\u00e9"]\n',
        "# mine\nwords = [\n    'fur',  # soft\n    'pointed ears',\n    'café',\n]\n",
        "'fur',\n'pointed ears',\n'café'\n",
        "1. fur\n2. pointed ears\n3. café\n",
        "1.fur\n2.pointed ears  # sharp\n3.café\n",
        "['fur' 'pointed ears'\n 'café']",
        'Here they are.\n\n[\n  "fur",\n  "pointed ears"\n  "café"\n]\nEnjoy!',
        "“fur”, “pointed ears”, “café”",
        *("".join(f"{mark}{word}\n" for word in WORDS) for mark in ("● ", "◦", "\uf0b7\t", "a) ", "- [ ] ")),
        "- **fur**\n- `pointed ears`\n- café\n",
        "My words\nfur\npointed ears\ncafé\n",
        "My words\n\nconcept\nfur, pointed ears, café\n",
        "to try\n====\nfur\npointed ears\n---\ncafé\n",
        "pets\n- fur\n- pointed ears\n- café\n",
        "**Pets**\nfur\npointed ears\n\n**Places:**\ncafé\n",
        "1. pets\n- fur\n- pointed ears\n2. places\n- café\n",
        "pets\n  fur\n  pointed ears\nplaces\n  café\n",
        "fur\n  pointed ears\ncafé\n",
    ],
)
def test_a_list_however_saved(tmp_path, content):
    assert read_list(saved(tmp_path, content), known=[]) == WORDS


@pytest.mark.parametrize(
    "content",
    [
        "Pets\nfur\nsnow\n",
        "PETS\nFur\nSnow\n",
        "Pets, May\n\nFur\nSnow\n",
        "my words\nfur\nsnow\n",
        "pets\n  fur\n  snow\n",
    ],
)
def test_a_first_line_that_may_be_a_title_is_never_guessed(tmp_path, content):
    with pytest.raises(ConxpError, match=r"line 1: .* may be a title"):
        read_list(saved(tmp_path, content), known=[])
    assert len(read_list(saved(tmp_path, "# " + content), known=[])) == 2


@pytest.mark.parametrize("first", ["Labrador", "Price labels", "label", "shopping list"])
def test_a_known_or_quoted_first_line_is_an_item(tmp_path, first):
    expected = [first, "fur", "snow"]
    assert read_list(saved(tmp_path, f"{first}\nfur\nsnow"), known=[first.upper()]) == expected
    assert read_list(saved(tmp_path, f'"{first}"\nfur\nsnow'), known=[]) == expected


def test_a_title_above_one_word_is_no_word_and_a_known_word_no_title(tmp_path):
    assert read_words(saved(tmp_path, "Concept list\nfur")) == ["fur"]
    assert read_words(saved(tmp_path, "fur\n- snow\n- grass")) == ["fur", "snow", "grass"]
    classes = ["001.Albatross", "E. coli", "≥ 5 mm"]
    assert read_list(saved(tmp_path, "\n".join(classes)), phrases=True) == classes


def test_a_json_list(tmp_path):
    path = tmp_path / "classes.json"
    path.write_text('[\n "tench, Tinca",\n "cat"\n]')
    assert read_list(path) == ["tench, Tinca", "cat"]
    path.write_text('{"0": "cat"}')
    with pytest.raises(ConxpError, match="JSON list"):
        read_list(path)


def test_a_typed_value_is_a_file_or_the_items():
    assert read_list("fur; snow") == read_list("fur, snow") == read_list('["fur", "snow"]') == ["fur", "snow"]
    assert read_list("a red watermark") == ["a red watermark"] and read_list("label") == ["label"]
    assert read_list("black/white,") == ["black/white"]
    assert read_list("a small, dark {}.", phrases=True) == ["a small, dark {}."]
    assert options.captions("a {label}") == ["a {label}"]
    assert options.renaming("a=b;c=d") == {"a": "b", "c": "d"}
    for parse, value, cause in (
        *((read_list, name, "no such file") for name in ("words, May.txt", "lists/words", "words.lst", ".")),
        (read_list, "", "empty"),
        (read_list, {"fur": ["a.png"]}, "no dict"),
        (read_list, [Path("a.png")], "no .*Path"),
        (read_list, [["fur", "snow"]], "no list"),
        (read_list, ["fur", float("nan")], "no float"),
        (read_words, ["examples/a.JPG", "examples/b.JPG"], "is an image file"),
        (options.renaming, "a=b,c", "has no ="),
        (options.renaming, "a=b,a=c", "two values"),
    ):
        with pytest.raises(ConxpError, match=cause):
            parse(value)


def test_a_word_that_could_be_a_heading_is_kept_inside_a_list(tmp_path):
    for gap in "\n", "\n\n":
        assert read_list(saved(tmp_path, f"bottle{gap}label{gap}cork")) == ["bottle", "label", "cork"]


def test_phrases_keep_their_commas_and_quotes(tmp_path):
    assert read_list(saved(tmp_path, "a small, dark {}\n"), phrases=True) == ["a small, dark {}"]
    assert read_list(saved(tmp_path, '"big" cat\n"tench, Tinca"\n'), phrases=True) == [
        '"big" cat',
        "tench, Tinca",
    ]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("fur;ears\nsky;sea\n", "line 1, holds several"),
        ("\n\n", "empty"),
        ("- fur\n- tail\nsnow\n- wheel\n", "line 3: 'snow'"),
        ('fur\n["tail", "wheel"]\n', "JSON list"),
        ("['fur' 'tail' ... 'wheel']", "JSON list"),
        ("fur\ntail\n\nCars\nwheel\n", "line 4: 'Cars'"),
        ("concept list\nfur\n", "line 1"),
        ("Pets: fur, tail\n", "holds several"),
        ('"fur, tail, wheel\n', "never closed"),
        ("[fur, tail]\n", "JSON list"),
        ('["fur",\n"tail"\n', "JSON list"),
        ("{0: 'fur',\n1: 'tail'}\n", "JSON list"),
        ("{\\rtf1\\ansi\nfur\\\nsnow}", "rich text"),
        ("café\n".encode("cp1252"), "UTF-8"),
        ("fur\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, content, cause):
    with pytest.raises(ConxpError, match=cause):
        read_words(saved(tmp_path, content))


def test_missing_and_huge_files_are_refused(tmp_path):
    with pytest.raises(ConxpError, match="Cannot read"):
        read_list(tmp_path / "absent.txt")
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(textfiles.MAX_BYTES + 1)
    with pytest.raises(ConxpError, match="limit"):
        read_list(tmp_path / "huge.txt")


@pytest.mark.parametrize(
    "content",
    [
        'path,label\n"a, b.png",cat\nc.png,dog\n',
        "\ufeffPath;LABEL\r\na, b.png;cat\r\n;\r\nc.png ; dog\r\n",
        "Class\tFile_Name\ncat\ta, b.png\n\ndog\tc.png",
        'Labels, May\n\npath,label,\n"a, b.png",cat,\npath,label,\nc.png,dog,\n',
        "sep=;\npath;label\na, b.png;cat\n# checked\nc.png;dog\n",
    ],
)
def test_a_table_however_saved(tmp_path, content):
    assert [row.cells for row in read_table(saved(tmp_path, content), COLUMNS)] == ROWS


@pytest.mark.parametrize(
    "content, cause",
    [
        ("a.png,cat\n", "header line with the columns path, label"),
        ("path,label\na, b.png,cat\n", "line 2, has more cells"),
        ("path,label,label\na.png,cat,dog\n", "two columns"),
        ('path,label\n"a.png,cat\nb.png,dog\n', "quote"),
        ('path,label\na.png,"cat\nb.png,dog\n', "line 2, has a quote"),
        ('path,label\na.png,"cat\nb.png,"dog"\nc.png,cat\n', "line 2, has a quote"),
        ('path,note,label\na.png,"big,cat\nb.png,5",dog\nc.png,,cat\n', "line 2, has a quote"),
        ("path,label\n", "no rows"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, cause):
    with pytest.raises(ConxpError, match=cause):
        read_table(saved(tmp_path, content), COLUMNS)


def test_a_remark_may_run_over_several_lines(tmp_path):
    rows = read_table(saved(tmp_path, 'path,note,label\na.png,"dark,\nblurred",cat\nb.png,,dog\n'), COLUMNS)
    assert [row.cells["label"] for row in rows] == ["cat", "dog"]


def test_minus_one_is_not_taken_for_a_yes(tmp_path):
    (tmp_path / "tags.csv").write_text("path,concept,present\na.png,fur,1.0\nb.png,fur,-1\n")
    with pytest.raises(ConxpError, match="line 3, needs a concept, and 1 or 0"):
        read_tags(tmp_path / "tags.csv", ["a.png", "b.png"])
