import json
import tomllib
import tracemalloc

import pytest

from waddler.board.reading import parse_toml, read_document
from waddler.errors import UsageError


def write_and_read(tmp_path, content, parse):
    (tmp_path / "file").write_bytes(content.encode())
    return read_document(tmp_path / "file", "a config", 1, parse)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert write_and_read(tmp_path, '\ufeffname = "Zoë"\r\nseed = 3\r\n', tomllib.loads) == {
        "name": "Zoë",
        "seed": 3,
    }


@pytest.mark.parametrize("content", ["", "\ufeff\r\n"])
def test_an_empty_json_file_is_called_empty(tmp_path, content):
    with pytest.raises(UsageError, match="is empty"):
        write_and_read(tmp_path, content, json.loads)


@pytest.mark.parametrize(
    ("content", "parse", "quoted"),
    [
        ("a = 1\nseed =\xa03\n", tomllib.loads, r"'seed =\xa03'"),
        ("```toml\nseed = 3\n```\n", tomllib.loads, "'```toml'"),
        ("[" + "1, " * 500 + "n/a]", json.loads, "1, n/a]'"),
    ],
    ids=["no-break space", "fence", "long line"],
)
def test_a_syntax_error_quotes_its_location(tmp_path, content, parse, quoted):
    with pytest.raises(UsageError) as refusal:
        write_and_read(tmp_path, content, parse)
    assert quoted in str(refusal.value)
    assert len(str(refusal.value)) < len(str(tmp_path)) + 200


@pytest.mark.parametrize(
    "text",
    [
        "a." * 30_000 + "a = 1",
        "[" + '"a" . ' * 30_000 + "a]",
        "x = {" + "'a'." * 500 + "a = 1}",
        "x = " + "[" * 5000 + "]" * 5000,
        "x = " + "{a = " * 5000 + "1" + "}" * 5000,
        'x = """\\""""\n' + "a." * 500 + "a = 1",
    ],
    ids=["key", "table", "inline key", "arrays", "inline tables", "after a string"],
)
def test_deeply_nested_toml_is_refused_in_constant_memory(text):
    tracemalloc.start()
    with pytest.raises(ValueError, match="nested more than 12 levels"):
        parse_toml(text)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000


def test_punctuation_in_strings_comments_and_numbers_is_not_nesting():
    dots = "a.[{" * 50
    text = f"""# {dots}\nb = "\\"{dots}"\nc = '{dots}'\nd = \'\'\'\n'{dots}\'\'\'\ne = {[0.5] * 50}\n"""
    text += f'f = """\n"{dots}""""\n'
    assert parse_toml(text) == tomllib.loads(text)
