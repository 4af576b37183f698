import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcount.data.output import write_csv, write_text
from jaxcount.data.rows import select_rows
from jaxcount.data.text import read_utf8
from jaxcount.errors import InputError

CLEAN = "id,cigs,dose,site\n10,3,0.5,Zürich\n10,0,1.25,Zürich\n9,12,-2,Malmö\n"
EXPECTED = pd.DataFrame(
    {
        "cigs": [3.0, 0.0, 12.0],
        "dose": [0.5, 1.25, -2.0],
        "site": pd.Categorical(["Zürich", "Zürich", "Malmö"]),
    }
)
SEMICOLONS = CLEAN.replace(",", ";")

SAME_DATA = {
    "clean": CLEAN,
    "no final line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
    "bars": CLEAN.replace(",", "|"),
    "padded bars": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "   ").replace("\n9", "\n 9"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "comma in another name": SEMICOLONS.replace("\n", ";1\n").replace("site;1", "site;weight, kg"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Table of cigs and dose by site and id\nExported, today\n\n" + CLEAN,
    "header spelling": CLEAN.replace("id,cigs", " ID , Cigs "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": CLEAN.replace("h\n", "h,\n"),
    "row names": '"",' + CLEAN.replace("\n", "\n1,").removesuffix("1,"),
    "whole numbers with decimals": CLEAN.replace(",3,", ",3.0,")
    .replace("10,", "10.0,")
    .replace("9,", "9.0,"),
    "full-width numbers": CLEAN.replace("1.25", "\uff11\uff0e\uff12\uff15").replace("-2", "\uff0d2"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "incomplete rows": CLEAN + "9,NA,1,Malmö\n9,1,.,Malmö\n9,1,#DIV/0!,Malmö\n,1,1,Malmö\n",
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"]},
}


@pytest.fixture
def read(tmp_path):
    def read(contents, columns=("cigs", "dose", "site"), subject="id", name="data.csv"):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return select_rows(path, columns, numeric=["cigs"], subject=subject)

    return read


@pytest.mark.parametrize("form", SAME_DATA)
def test_saved_forms_give_the_clean_result(read, form):
    rows = read(SAME_DATA[form])
    pd.testing.assert_frame_equal(rows.frame.reset_index(drop=True), EXPECTED)
    assert rows.subjects[rows.person].tolist() == [10, 10, 9]
    assert rows.subjects.tolist() == [9, 10]
    assert bool(rows.notes) == (form in ("incomplete rows", "cp1252"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("id,cigs,dose,site\n\n", "no rows"),
        ("1,2,3,4\n5,6,7,8\n", "no header"),
        (CLEAN.replace("cigs", "cigz"), "Did you mean `cigz`"),
        (CLEAN.replace("site", "dose"), "more than one column `dose`"),
        (CLEAN.replace("0.5", "0,5"), "Line 2 .* has 5 cells.*decimal comma"),
        (CLEAN.replace("1.25,", ""), "Line 3 .* has 3 cells"),
        (CLEAN.replace("Malmö", '"Malmö'), "quotation mark"),
        (CLEAN.replace(",12,", ',"1,200",'), r"'1,200', row 4.*decimals or thousands"),
        (SEMICOLONS.replace(";12;", ";1.000;"), r"'1.000', row 4.*decimals or thousands"),
        (SEMICOLONS.replace(".", ",").replace("-2", "lost"), r"1 non-numeric value \(first: 'lost', row 4"),
        (CLEAN + "Total,15,0,all\n", "Line 5 .* summary row"),
        (bytes(range(256)), "not text"),
    ],
)
def test_doubtful_files_name_the_cause(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents)


def test_other_formats_and_absent_files(read, tmp_path):
    with pytest.raises(InputError, match="Save it as CSV"):
        read(b"PK", name="data.ZIP")
    for name in (
        "data.xlsx",
        "data.sav",
        "data.dta",
        "data.sas7bdat",
        "data.parquet",
        "a.XLS",
        "a.rds",
        "a.rda",
    ):
        with pytest.raises(InputError, match="damaged"):
            read(CLEAN, name=name)
    with pytest.raises(InputError, match="Cannot read"):
        select_rows(tmp_path / "absent.csv", ["cigs"])


def test_rows_are_labelled_by_line(read):
    rows = read('Title\nid,cigs,note\n1,2,"two\nlines"\n\n1,3,x\n', columns=["cigs"])
    assert rows.frame.index.tolist() == [3, 6]


def test_a_long_column_is_typed_as_a_whole(read):
    # Over 5 MB, from which pandas reads in parallel.
    contents = "id,cigs,site\n" + "1,2,01\n" * 300_000 + "2,2,01\n" + "2,2,north\n" * 400_000
    assert read(contents, columns=["cigs", "site"]).frame["site"].cat.categories.tolist() == ["01", "north"]


def test_one_column(read):
    assert read("cigs\n1\n\n2\n", columns=["cigs"], subject=None).frame["cigs"].tolist() == [1, 2]


@pytest.mark.parametrize("ids", [["007", "7"], ["1.1", "1.10"], ["1000", "1e3"], ["1" * 25, "1" * 24 + "2"]])
def test_ids_that_are_equal_as_numbers_stay_distinct(read, ids):
    assert read(f"cigs,id\n1,{ids[0]}\n2,{ids[1]}\n", columns=["cigs"]).subjects.tolist() == ids
    assert read(f"id,cigs\n{ids[0]},1\n{ids[1]},2\n", columns=["cigs"]).subjects.tolist() == ids


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("abcXY éüñßøÅ€°µЖя中文😀", min_size=1, max_size=12), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_misread(tmp_path_factory, level, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.csv"
    text = f"id,site\n1,{level}\n2,{level}\n"
    path.write_bytes(text.encode(encoding))
    assert read_utf8(path)[0].decode() == text


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "new" / "fit.json"
    write_text(path, "first", False)
    with pytest.raises(InputError, match="exists"):
        write_text(path, "second", False)
    with pytest.raises(UnicodeEncodeError):
        write_text(path, "fails part-way \ud800", True)
    assert path.read_text() == "first"
    write_text(path, "second", True)
    assert path.read_text() == "second"
    assert list(path.parent.iterdir()) == [path]
    for unusable in (path.parent, path / "inside"):
        with pytest.raises(InputError, match="folder"):
            write_text(unusable, "", True)


def test_formulas_stay_text(tmp_path):
    frame = pd.DataFrame(
        {"=x": [-1.5, 2.0], "level": pd.Categorical(["@a", None])}, index=pd.Index(["=1+1", "007"], name="id")
    )
    before = frame.copy()
    write_csv(tmp_path / "out.csv", frame, False)
    assert (tmp_path / "out.csv").read_text() == "id,'=x,level\n'=1+1,-1.5,'@a\n007,2.0,\n"
    pd.testing.assert_frame_equal(frame, before)
