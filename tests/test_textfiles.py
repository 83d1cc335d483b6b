import pytest

from conxp import ConxpError
from conxp.vision import textfiles
from conxp.vision.textfiles import read_list, read_table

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
        "My words\n\nconcept\nfur\npointed ears\ncafé\n",
        "Words to try:\nfur\npointed ears\ncafé\n",
        "My concepts for May\nfur\npointed ears\ncafé\n",
        "```\nfur\npointed ears\ncafé\nFur.\n```\n",
        "# mine\nfur\npointed ears\ncafé\n",
        'fur;;\n;;\n"pointed ears";;\ncafé;;\n',
        "fur; pointed ears; café\n",
        "fur,pointed ears,café",
    ],
)
def test_a_list_however_saved(tmp_path, content):
    assert read_list(saved(tmp_path, content)) == WORDS


def test_a_word_that_could_be_a_heading_is_kept_inside_a_list(tmp_path):
    assert read_list(saved(tmp_path, "bottle\nlabel\ncork\n")) == ["bottle", "label", "cork"]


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
        ("café\n".encode("cp1252"), "UTF-8"),
        ("fur\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, content, cause):
    with pytest.raises(ConxpError, match=cause):
        read_list(saved(tmp_path, content))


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
        ("path,label\n", "no rows"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, cause):
    with pytest.raises(ConxpError, match=cause):
        read_table(saved(tmp_path, content), COLUMNS)
