"""Each form of one simulated data set must give the clean frame's log-likelihood."""

import datetime

import catalogue
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcount as jc
from jaxcount.data.output import write_table
from jaxcount.data.rows import select_rows

FORMULA = "y ~ time + sex + age"
SEXES = {1: "women", 2: "men"}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def clean():
    data = catalogue.data("intercept")
    data["sex"] = (data["male"] + 1).map(SEXES)
    return data.assign(age=data["age"].round(2))[["id", "time", "y", "sex", "age"]]


@pytest.fixture(scope="module")
def expected(clean):
    return pytest.approx(fit(clean).loglik, abs=1e-7)


def fit(data, **arguments):
    return jc.fit(FORMULA, data, subject="id", **arguments)


def coded(data):
    return data.assign(sex=data["sex"].map({"women": 1, "men": 2}))


def with_gap(data, code):
    """One more row, whose count is missing."""
    return pd.concat([data, data.head(1).assign(y=code, time=9)], ignore_index=True)


def widen(data):
    wide = data.pivot(index=["id", "sex", "age"], columns="time", values="y")
    return wide.add_prefix("y").reset_index().rename_axis(columns=None)


def text(contents, name="data.csv", encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as stream:
        stream.write(contents)
    return name


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, (title, data) in sheets.items():
        sheet = book.create_sheet(name)
        for row in [*title, list(data.columns), *data.astype(object).where(data.notna(), None).to_numpy()]:
            sheet.append(list(row))
    book.save("data.xlsx")
    return "data.xlsx"


def spss(data):
    labels = {"sex": SEXES, "y": {0: "none", 999: "refused"}}
    data = with_gap(coded(data), 999)
    pyreadstat.write_sav(data, "data.sav", variable_value_labels=labels, missing_ranges={"y": [999]})
    return "data.sav"


def stata(data):
    data = with_gap(coded(data), "a")
    pyreadstat.write_dta(
        data, "data.dta", variable_value_labels={"sex": SEXES}, missing_user_values={"y": ["a"]}
    )
    return "data.dta"


def sas(data):
    pyreadstat.write_xport(data.rename(columns=str.upper), "data.xpt")
    return "data.xpt"


def parquet(data):
    with_gap(data, None).convert_dtypes().astype({"sex": "category"}).set_index("id").to_parquet(
        "data.parquet"
    )
    return "data.parquet"


FORMS = {
    "csv": lambda data: text(data.to_csv(index=False)),
    "row names": lambda data: text(data.to_csv()),
    "continental": lambda data: text(data.to_csv(sep=";", decimal=",", index=False), encoding="cp1252"),
    "unicode text": lambda data: text(data.to_csv(sep="\t", lineterminator="\r\n"), "data.txt", "utf-16"),
    "title": lambda data: text(
        "Wave 1 to 6,,,,\nExported,2024,,,\n,,,,\n" + data.to_csv(index=False), encoding="utf-8-sig"
    ),
    "aligned": lambda data: text("A study of counts\n" + data.to_string(index=False), "data.dat"),
    "spelling": lambda data: text(data.astype({"y": float}).rename(columns=" {} ".format).to_csv().upper()),
    "workbook": lambda data: workbook(Data=([["Counts by id"], []], with_gap(data, "NA"))),
    "spss": spss,
    "stata": stata,
    "sas": sas,
    "parquet": parquet,
    "nullable": lambda data: with_gap(data, None).convert_dtypes().astype({"sex": "category"}),
    "arrow": lambda data: with_gap(data, None).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda data: pl.from_pandas(with_gap(data, np.nan)).cast({"sex": pl.Categorical}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_fits_as_the_clean_data_do(form, clean, expected):
    source = FORMS[form](clean)
    assert fit(source).loglik == expected
    assert fit(jc.read(source)).loglik == expected


WIDE_FORMS = {
    "spreadsheet": lambda wide: jc.read(workbook(Data=([["Counts"], []], wide)), wide="y"),
    "listed": lambda wide: jc.read(wide, wide={"y": [f"Y{time}" for time in range(6)]}),
    "pattern": lambda wide: jc.read(
        wide.rename(columns={f"y{time}": f"t{time + 8}_y" for time in range(6)}),
        wide={"y": "t*_y"},
        times=range(6),
    ),
    "own times": lambda wide: jc.read(wide.assign(**{f"time_{t}": t for t in range(6)}), wide=["y", "time"]),
    "mplus": lambda wide: jc.read(
        text(
            coded(wide).drop(columns="id").to_string(index=False, header=False, na_rep="*") + "\n\x1a",
            "a.dat",
        ),
        names="sex age y1-y6",
        wide="y",
        times=range(6),
        missing=["*"],
    ),
    "headerless tabs": lambda wide: jc.read(
        text(wide.to_csv(sep="\t", index=False, header=False, na_rep="-99")),
        names=list(wide.columns),
        wide="y",
        missing={"y": [-99]},
    ),
}


@pytest.mark.parametrize("form", WIDE_FORMS)
def test_wide_forms_fit_as_the_long_data_do(form, clean, expected):
    assert fit(WIDE_FORMS[form](widen(clean))).loglik == expected


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.integers(0, 120), min_size=1, max_size=5, unique=True), st.integers(1, 5), st.integers(0, 99)
)
def test_reshaping_puts_every_cell_in_its_place(occasions, persons, seed):
    rng = np.random.default_rng(seed)
    columns = {"id": rng.permutation(persons), "trait": rng.normal(size=persons)}
    for occasion in occasions:
        columns[f"y_{occasion}"] = np.where(rng.random(persons) < 0.3, np.nan, rng.poisson(5, persons))
    # A covariate need not be measured on every occasion.
    columns |= {f"Mood{occasion}": rng.choice(["low", "high"], persons) for occasion in occasions[::2]}
    wide = pd.DataFrame(columns)[rng.permutation(list(columns))]
    long = jc.read(wide, wide=["y", "mood"])
    assert list(zip(long["id"], long["time"], strict=True)) == [
        (i, t) for i in wide["id"] for t in sorted(occasions)
    ]
    for row in long.itertuples():
        person = wide.set_index("id").loc[row.id]
        for value, name in ((row.trait, "trait"), (row.y, f"y_{row.time}"), (row.mood, f"Mood{row.time}")):
            assert value == person.get(name) or (pd.isna(value) and pd.isna(person.get(name)))


def test_an_error_in_wide_data_leads_to_its_cell():
    long = jc.read(text("id,y1,y2\n1,2,3\n2,4,-99\n"), wide="y")
    with pytest.raises(jc.InputError, match="-99, row 3, wave 2"):
        jc.fit("y ~ time", long)


def test_value_labels_name_levels_in_the_order_of_their_codes(clean):
    assert "sex[T.men]" in fit(spss(clean)).params["term"].tolist()


def test_labelled_columns_keep_their_codes():
    labels = {0: "never", 1: "once", 2: "more", 9: "refused"}
    wide = pd.DataFrame({"id": [1, 2, 3], "y1": [0, 1, 9], "y2": [2, 2, 2], "y3": [2, 0, 1]})
    pyreadstat.write_sav(wide, "data.sav", variable_value_labels=dict.fromkeys(["y1", "y2", "y3"], labels))
    long = jc.read("data.sav", wide="y")
    assert long["y"].cat.categories.tolist() == list(labels.values())
    for data, missing in ((long, [9]), (long, ["refused"]), (jc.read("data.sav", wide="y", missing=[9]), [])):
        counts = select_rows(data, ["y"], numeric=["y"], missing=missing).frame["y"]
        assert counts.tolist() == [0, 2, 2, 1, 2, 0, 2, 1]
    assert "For its codes, write I(y)" in select_rows(long, ["y"]).notes[-1]


def test_the_sheet_is_the_one_with_the_models_names(clean, expected):
    path = workbook(Codebook=([], pd.DataFrame({"name": ["y", "sex"]})), Data=([], clean))
    assert fit(path).loglik == expected
    assert len(jc.read(path, sheet="Data")) == len(jc.read(path, sheet=3)) == len(clean)
    with pytest.raises(jc.InputError, match=r"several sheets.*'Codebook', 'Data'"):
        jc.read(path)


def test_ids_survive_reading():
    path = text("pid,y\n007,1\n7,999\n999,2\n")
    assert select_rows(jc.read(path), ["y"], subject="pid").subjects.tolist() == ["007", "7", "999"]
    assert jc.read(path, subject="pid", missing=[999])["pid"].tolist() == ["007", "7", "999"]
    with pytest.raises(jc.InputError, match="Pass subject='pid'"):
        select_rows(jc.read(path, missing=[999]), ["y"], subject="pid")


def test_a_stated_decimal_mark_settles_thousands():
    path = text("id;dose\n1;1.200\n2;2.500\n")
    with pytest.raises(jc.InputError, match="decimals or thousands"):
        jc.read(path)
    assert jc.read(path, decimal=".")["dose"].tolist() == [1.2, 2.5]


def test_the_user_says_what_999_means(clean, expected):
    data = with_gap(clean, 999)
    assert fit(data, missing=[999]).loglik == expected
    assert fit(data, real=[999]).n_obs == len(data)


@pytest.mark.parametrize(
    "written", [None, "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y%m%d"]
)
def test_dates_become_time(clean, expected, written):
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(clean["id"], unit="D")
    visit = start + pd.to_timedelta(clean["time"], unit="W")
    dated = clean.drop(columns="time").assign(visit=visit, start=start)
    if written:
        source = text(dated.to_csv(date_format=written))
    else:
        write_table(source := "data.sav", dated)
    for origin in ("first", "start"):
        result = fit(jc.read(source, date="visit", origin=origin, unit="weeks"))
        assert result.loglik == expected
        assert result.params["estimate"].to_numpy() == pytest.approx(fit(clean).params["estimate"])
    assert "`time` is the time in weeks from `start` to `visit`." in result.notes
    with pytest.raises(jc.InputError, match=r"visit"):
        jc.fit("y ~ visit", source if written != "%Y%m%d" else dated)


def test_new_data_share_the_fitted_origin():
    old = pd.DataFrame({"id": [1, 1, 2], "on": ["2024-01-10", "2024-01-12", "2024-02-01"]})
    new = pd.DataFrame({"id": [3, 1, 3], "on": ["2024-03-01", "2024-01-20", "2024-03-02"]})
    for origin, days in (("first", [0, 10, 1]), (datetime.date(2024, 1, 1), [60, 19, 61])):
        fitted = jc.read(old, date="on", origin=origin)
        assert jc.read(new, date="on", origin=fitted)["time"].tolist() == days


def test_wide_dates():
    path = text("id,y1,y2,y3,on1,on2\n1,4,5,6,2024-01-01,2024-01-09\n2,1,,,2024-03-01,\n")
    long = jc.read(path, wide=["y", "on"], date="on", origin="first")
    assert long["time"].fillna(-1).tolist() == [0, 8, -1, 0, -1, -1]
    assert long["wave"].tolist() == [1, 2, 3] * 2


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("1 2\n3 4\n", {}, "no header.*names="),
        ("1 2 3\n3 4 5\n", {"names": "id y"}, "Line 1 .* 3 cells for 2 column names"),
        ("id,y1\n1,2\n1,3\n", {"wide": "y"}, "id 1 is in rows 2 and 3"),
        ("id,y1,y_1\n1,2,3\n", {"wide": "y"}, "both occasion 1"),
        ("id,y,y1\n1,2,3\n", {"wide": "y"}, "makes a column `y`"),
        ("id,y1\n1,2\n", {"wide": "x"}, "no numbered columns"),
        ("id,y1,y2\n1,2,3\n", {"wide": "y", "times": [1]}, "must be 2 numbers"),
        ("id,on\n1,2024-01-05\n", {"date": "on"}, 'origin="2024-01-05"'),
        ("id,on\n1,2024-01-05\n", {"date": "on", "origin": "01/02/2024"}, "written as 2024-01-31"),
        ("id,on\n1,01/02/2024\n", {"date": "on", "origin": "first"}, "ambiguous date.*'01/02/2024', row 2"),
        (
            "id,on\n1,2024-01-05\n1,soon\n",
            {"date": "on", "origin": "first"},
            "unreadable date.*'soon', row 3",
        ),
        ("id,on\n1,45296\n", {"date": "on", "origin": "first"}, "unreadable date"),
        ("id,y\n1,2\n", {"sheet": "Data"}, "not an .xlsx"),
    ],
)
def test_doubts_name_the_cause(contents, options, message):
    with pytest.raises(jc.InputError, match=message):
        jc.read(text(contents), **options)


@pytest.mark.parametrize("name", ["out.sav", "out.dta"])
def test_written_tables_read_back(name):
    index = pd.Index([2**60, 2**60 + 1], name="id")
    write_table(name, pd.DataFrame({1: [0.25, np.nan], "a b": ["=x", None], "A_b": [1, 2]}, index=index))
    back = jc.read(name).reset_index(drop=True)
    expected = {"id": index.astype(str), "v1": [0.25, np.nan], "a_b": ["=x", ""], "A_b_2": [1.0, 2.0]}
    pd.testing.assert_frame_equal(back, pd.DataFrame(expected), check_dtype=False)
    with pytest.raises(jc.InputError, match="exists"):
        write_table(name, back)
