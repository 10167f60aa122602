"""CoNLL files, as corpora publish them and as people save them."""

import gzip

import numpy as np
import pytest

from tercet import DataError, ParameterError, read_conll

WORDS = [["Müller", "can", "n't", '"', "#"], ["#größer", "1", ","]]
TAGS = [["B-PER", "O", "O", "O", "O"], ["B-MISC", "O", "O"]]


def columns(separator="\t", between="\n"):
    return between.join(
        "".join(f"{word}{separator}X{separator}{tag}\n" for word, tag in zip(*pair, strict=True))
        for pair in zip(WORDS, TAGS, strict=True)
    )


def universal():
    lines = []
    for pair in zip(WORDS, TAGS, strict=True):
        lines.append("# text = a\tb")
        for at, (word, tag) in enumerate(zip(*pair, strict=True), 1):
            lines += ["2-3\tcan't" + "\t_" * 8] * (at == 2)
            lines.append(f"{at}\t{word}\t_\t{tag}\tX" + "\t_" * 5)
        lines += ["3.1\tgone\t_\tO" + "\t_" * 6, ""]
    return "\n".join(lines)


FORMS = {
    "tabs": columns(),
    "spaces": "-DOCSTART- -X- O\n\n" + columns("   "),
    "windows": "\ufeff" + columns().replace("\n", " \r\n"),
    "coloured": columns().replace("Müller", "\x1b[01;31m\x1b[KMüller\x1b[m\x1b[K"),
    "utf-16": columns().encode("utf-16"),
    "heading": "Token\tPOS\tner_tag\n" + columns(between="\n \n\n"),
    "comments": "# id = 1\n" + columns(between="\n# a remark of some length\n"),
    "spreadsheet": columns(between="\t\t\n").replace('"', '""""').replace(",", '","'),
    "universal": universal(),
    "universal, packed": gzip.compress(universal().encode()),
    "universal, with spaces": universal().replace("\t", "    "),
    "universal, with no blank lines": universal().replace("\n\n", "\n"),
}


def read(tmp_path, content, *arguments):
    (tmp_path / "a.conll").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_conll(tmp_path / "a.conll", *arguments)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_corpus(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == (WORDS, TAGS)


def test_a_column_is_chosen_by_name_or_position(tmp_path):
    assert (
        read(tmp_path, universal(), "XPOS")
        == read(tmp_path, columns(), 1)
        == (WORDS, [["X"] * 5, ["X"] * 3])
    )
    assert read(tmp_path, universal(), "lemma").tags is None
    assert read(tmp_path, "just\nwords\n") == ([["just", "words"]], None)
    with pytest.raises(ParameterError, match="Did you mean 'upos'"):
        read(tmp_path, universal(), "upostag")
    with pytest.raises(ParameterError, match="from 0 to 2"):
        read(tmp_path, columns(), "upos")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (columns().replace("can\tX", "can"), "line 2: most lines have 3 columns"),
        (universal().replace("3\tn't", "n't"), "line 5: most lines have 10 columns"),
        (columns(","), "commas"),
        ("\n# nothing\n", "no tokens"),
        ("-DOCSTART- -X- O\n", "no tokens"),
    ],
    ids=["short", "no number", "commas", "empty", "only a heading"],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("seed", range(20))
def test_any_words_are_read_as_written(tmp_path, seed):
    generator = np.random.default_rng(seed)
    pieces = ["a", "#", "=", "1", "_", "'", "é", "价", "\N{NO-BREAK SPACE}", "\u2028", "10 000"]
    sentences = [
        ["".join(generator.choice(pieces, generator.integers(1, 3))) for _ in range(length)]
        for length in generator.integers(1, 6, 5)
    ]
    rest = "\t_" * 6 * (seed % 2)
    lines = [
        [f"{at}\t{word}\t_\tT{rest}" if rest else f"{word}\tT" for at, word in enumerate(words, 1)]
        for words in sentences
    ]
    (tmp_path / "a").write_text("\n\n".join(map("\n".join, lines)), encoding="utf-8")
    assert read_conll(tmp_path / "a", encoding="utf-8").sentences == sentences
