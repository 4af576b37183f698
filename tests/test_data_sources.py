"""Files as other programs write them: code pages, surveys, Mplus, R, dates and wide columns."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from panels import panel, prepared, terms, used

import jaxcount as jc
from jaxcount.data.output import write_table

DATA = panel(12)
WIDE = pd.DataFrame(
    [[1, 12, 0, 7, 3], [2, 4, 10, 0, 1], [30, 0, 2, 5, 11]], columns=["id", "y1", "y2", "y3", "y4"]
)
SAVED = Path(__file__).parent / "saved"
WRITERS = {"a.sav": pyreadstat.write_sav, "a.dta": pyreadstat.write_dta, "a.xpt": pyreadstat.write_xport}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(contents, name="a.csv"):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return name


def assert_is_clean(source):
    pd.testing.assert_frame_equal(used(source).reset_index(drop=True), used(DATA))


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1250", ["kobieta", "mężczyzna"]),
        ("cp1251", ["женщина", "мужчина"]),
        ("cp1252", ["niña", "niño"]),
        ("cp1253", ["άνδρας", "γυναίκα"]),
        ("cp932", ["女性", "男性"]),
        ("gbk", ["女", "男"]),
    ],
)
def test_code_pages_are_recognised_and_named(encoding, levels):
    path = saved(DATA.assign(sex=np.array(levels)[DATA["male"]]).to_csv().encode(encoding))
    rows = prepared(path, "y ~ sex").rows
    assert rows.frame["sex"].cat.categories.tolist() == levels
    assert rows.notes[0].startswith("The file was read as")


def test_long_unicode_text_is_recognised_wherever_its_sample_ends():
    for padding in range(3):
        path = saved(
            "id,note\n1,é"
            + "x" * padding
            + "\n"
            + "".join(f"2,{chr(0x4E00 + n) * 400}\n" for n in range(200))
        )
        assert jc.read(path)["note"].iloc[-1] == chr(0x4E00 + 199) * 400


def test_a_stated_encoding_is_used():
    path = saved("id,town\n1,Zürich\n".encode("mac_roman"))
    assert jc.read(path, encoding="mac_roman")["town"].tolist() == ["Zürich"]
    with pytest.raises(jc.InputError, match="`encoding` is 'klingon'"):
        jc.read(path, encoding="klingon")


@pytest.mark.parametrize("name", WRITERS)
def test_a_bad_byte_matters_only_in_a_column_that_is_used(name):
    WRITERS[name](DATA.assign(drink=np.where(DATA["male"], "crXme", "tea"), town="Malmö"), name)
    saved(Path(name).read_bytes().replace(b"crXme", b"cr\xe8me"), name)
    assert_is_clean(name)
    assert set(jc.read(name)["town"]) == {"Malmö"}
    with pytest.raises(jc.InputError, match=r"`drink` holds .*encoding="):
        prepared(name, "y ~ drink")
    assert set(used(jc.read(name, encoding="cp1252"), "y ~ drink")["drink"]) == {"crème", "tea"}


@pytest.mark.parametrize(
    ("name", "display", "day", "count"),
    [
        ("a.dta", "%tdnn/dd/CCYY", 1, 21_915),
        ("a.dta", "%-tdMonth_dd", 1, 21_915),
        ("a.dta", "%tcDDmonCCYY_HH:MM", 86_400_000, 21_915),
        ("a.sav", "MOYR8", 86_400, 159_690),
        ("a.sav", "ADATE10", 86_400, 159_690),
        ("a.xpt", "WORDDATE18.", 1, 21_915),
        ("a.xpt", "DATETIME20.", 86_400, 21_915),
    ],
)
def test_dates_under_any_display_format(name, display, day, count):
    """`count` is the days from the program's epoch to 2020."""
    WRITERS[name](
        DATA.assign(seen=(count + 7.0 * DATA["month"]) * day), name, variable_format={"seen": display}
    )
    assert (
        jc.read(name, date="seen", origin="2020-01-01", unit="weeks")["time"].tolist()
        == DATA["month"].tolist()
    )


def test_an_impossible_date_matters_only_if_it_is_used():
    seen = np.where(DATA.index == 1, 88_888_888.0, 21_915)
    pyreadstat.write_dta(DATA.assign(seen=seen), "a.dta", variable_format={"seen": "%td"})
    assert_is_clean("a.dta")
    with pytest.raises(jc.InputError, match=r"unreadable date \(first: 88888888, row 2"):
        jc.read("a.dta", date="seen", origin="first")
    time = jc.read("a.dta", date="seen", origin="2019-12-31", missing={"seen": [88_888_888]})["time"]
    assert time.fillna(0).tolist()[:3] == [1, 0, 1]


def test_stata_files_are_written_in_a_release_that_every_edition_opens():
    write_table("a.dta", DATA)
    assert b"<release>118<" in Path("a.dta").read_bytes()[:50]


@pytest.mark.parametrize(("name", "extra"), [("a.csv", 2), ("a.csv", 1), ("a.xlsx", 1)])
def test_the_rows_under_a_qualtrics_header_are_skipped(name, extra):
    data = DATA.assign(ResponseId="R_1")
    texts = {column: f"Please, tell us\nyour {column}" for column in data} | {"ResponseId": "Response ID"}
    imports = {column: f'{{"ImportId":"{column}","timeZone":"UTC"}}' for column in data}
    table = pd.concat([pd.DataFrame([texts, imports][:extra]), data.astype(object)])
    (table.to_csv if name == "a.csv" else table.to_excel)(name, index=False)
    assert_is_clean(name)
    assert jc.read(name)["y"].tolist() == DATA["y"].tolist()


@pytest.mark.parametrize(("separator", "quoting"), [(" ", 2), ("\t", 2), (",", 2), (" ", 0), ("\t", 0)])
def test_write_table_gives_rows_a_name_and_no_heading(separator, quoting):
    named = DATA.set_axis((DATA.index + 1).astype(str))
    path = saved(named.to_csv(sep=separator, quoting=quoting, index_label=False), "a.txt")
    assert_is_clean(path)
    assert_is_clean(jc.read(path))


def test_a_forgotten_heading_is_not_taken_for_row_names():
    with pytest.raises(jc.InputError, match="4 cells for 3 column names"):
        jc.read(saved("id y1 y2\n1 0 2 3\n2 1 1 1\n3 0 0 4\n4 2 0 0\n"), subject="id")


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("{} {} {} {} {}\n", {"names": "id y1 - y4;"}),
        ("{} {} {} {} {}\n", {"names": "NAMES ARE id ! the person\n y1-y2, y3 -y4;"}),
        ("{} {} {}\n  {} {}\n", {}),
        ("{},{},{},\n{},{}\n", {}),
        ("{}\n{}\n{}\n{}\n{}\n", {"format": "free"}),
        ("{:03}{:02}{:02}{:02}{:02}\n", {"format": "F3.0, 4F2.0"}),
        ("{:3}xx{:2}0{:2}0\n{:2}-{:2}\n", {"format": "FORMAT IS (I3, T6, 2F3.1 / 2(F2, 1X));"}),
    ],
)
def test_mplus_files(layout, options):
    path = saved("".join(layout.format(*row) for row in WIDE.to_numpy()), "a.dat")
    read = jc.read(path, **{"names": "id y1-y4"} | options)
    pd.testing.assert_frame_equal(read.reset_index(drop=True), WIDE, check_dtype=False)


def test_mplus_lists_of_letters_and_inner_numbers():
    names = jc.read(saved("1 2 3 4 5\n"), names="ya-yc t1_x-t2_x").columns
    assert names.tolist() == ["ya", "yb", "yc", "t1_x", "t2_x"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("1 2\n3 4\n", {}, 'format="free"'),
        ("1 2 3\n4 5 6\n", {}, "3 cells for 4 column names.*`names`"),
        ("0010203\n0020304\n", {}, 'format="F3.0'),
        ("0010203\n", {"format": "F3.0, 2F2.0"}, "describes 3 columns"),
        ("0010203\n", {"format": "A3, 3F2.0"}, "holds 'A3'"),
    ],
)
def test_mplus_files_that_do_not_fit_their_names(contents, options, message):
    with pytest.raises(jc.InputError, match=message):
        jc.read(saved(contents), names="id y1-y3", **options)


def test_old_excel_files():
    pd.testing.assert_frame_equal(jc.read(SAVED / "wide.xls").reset_index(drop=True), WIDE, check_dtype=False)


def test_r_files():
    import rdata

    rdata.write_rds("a.rds", DATA)
    rdata.write_rda("a.RData", {"notes": pd.DataFrame({"a": [1]}), "trial": DATA, "n": 12})
    for source in ("a.rds", "a.RData", jc.read("a.RData", sheet="trial")):
        assert_is_clean(source)
    with pytest.raises(jc.InputError, match=r"several data frames.*'notes', 'trial'"):
        jc.read("a.RData")


def test_the_classes_of_r_columns():
    """The file is R's own; `saved/tibble.R` wrote it."""
    data = jc.read(SAVED / "tibble.rds", date="seen", origin="2020-01-01")
    assert data["time"].fillna(-1).tolist() == [0, 7, -1, 21]
    assert data["y"].fillna(-1).tolist() == [3, -1, 0, 5]
    assert data["arm"].cat.categories.tolist() == ["wait", "drug"]
    assert data["sex"].cat.add_categories("-").fillna("-").tolist() == ["man", "woman", "-", "man"]
    assert data["town"].fillna("-").tolist() == ["Malmö", "Zürich", "-", "Ely"]
    assert data["z"].tolist() == [-1.5, -0.5, 0.5, 1.5]
    assert terms(data, "y ~ arm") == ("arm[T.drug]",)


def test_a_bad_byte_in_an_r_file():
    contents = gzip.decompress((SAVED / "tibble.rds").read_bytes()).replace(b"Ely", b"El\xff")
    assert terms(saved(contents, "a.rds"), "y ~ arm") == ("arm[T.drug]",)


def test_two_digit_years_keep_their_order():
    long = jc.read(WIDE.set_axis(["id", "y97", "y99", "y01", "y03"], axis=1), wide="y")
    assert long["time"].tolist()[:4] == [1997, 1999, 2001, 2003]
    assert long["y"].tolist()[:4] == [12, 0, 7, 3]
    assert prepared(long, "y ~ time").rows.notes == (
        "By `time`, `y` comes from `y97` at 1997, `y99` at 1999, `y01` at 2001, `y03` at 2003.",
    )
    with pytest.raises(jc.InputError, match=r"`y97` comes first if .*\['y97', 'y99', 'y01', 'y03'\]"):
        jc.read(WIDE.set_axis(["id", "y01", "y03", "y97", "y99"], axis=1), wide="y")
    days = jc.read(WIDE.set_axis(["id", "y00", "y07", "y30", "y90"], axis=1), wide="y")
    assert days["time"].tolist()[:4] == [0, 7, 30, 90]


@pytest.mark.parametrize("column", ["y_bl", "Y.Baseline", "pre_y", "y_post", "y_fu2", "y_6m"])
def test_an_occasion_without_a_number_is_not_left_out(column):
    wide = WIDE.set_axis(["id", column, "y_1", "y_2", "y_3"], axis=1)
    with pytest.raises(jc.InputError, match=rf"`{column}` looks like an occasion.*'y_\*'"):
        jc.read(wide, wide="y")
    assert len(jc.read(wide, wide={"y": "y_*"})) == 9
    assert len(jc.read(wide, wide={"y": wide.columns[1:].tolist()})) == 12


@pytest.mark.parametrize("column", ["y_total", "year", "y_mean"])
def test_other_columns_with_the_stem_are_covariates(column):
    assert len(jc.read(WIDE.assign(**{column: 1}), wide="y")) == 12
