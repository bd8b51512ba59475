import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weatherzoo import WeatherZooError
from weatherzoo.domain.task import Channel, Task, channel_names, parse_channel
from weatherzoo.tables.observations import read_observations, read_places

TABLE = """station,time,lat,lon,t2m [degC],MSL (hPa),ws10 [knots],gh500,CAPE [J/g],tp06 [mm],country
Oslo,2026-02-01T06:00,60,10.5,-3,999.9,36,5500,2,999.9,NO
,2026-02-01T13:00+01:00,-5,-20,-99.9,9999.9,,-9999,1e20,2,
Bergen,,60,5,1,1000,1,5000,1,1,NO
"""
MODEL = Task.of(6, ["msl", "t2m", "u10", "v10", "tp06"], "zqtuv", [300, 500, 850]).channels
START = pd.Timestamp("2026-02-01")


def at_a_place(**columns):
    count = max(map(np.size, columns.values()))
    times = START + pd.to_timedelta(np.arange(count), "h")
    return pd.DataFrame({"time": times, "latitude": 0, "longitude": 0, **columns})


def read(table, channels=MODEL, **options):
    """Each channel's values by its short name. Any fault is refused."""
    found = read_observations(table, channels, **options)
    found.refuse_faults(found.values)
    return {str(channel): values.tolist() for channel, values in found.values.items()}


def close_to(**values):
    return {name: pytest.approx(np.ravel(own).tolist(), 1e-4) for name, own in values.items()}


def test_values_are_in_era5s_units_and_a_fill_value_is_no_weather(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text(TABLE)
    channels = [*MODEL, Channel("CAPE", units="J kg-1")]
    assert read(path, channels) == close_to(
        t2m=270.15, msl=99990, ws10=18.52, z500=5500 * 9.80665, CAPE=2000, tp06=0.002
    )
    assert "row 4" in caplog.text and caplog.text.count("not used") == 1
    assert "the columns country are not used" in caplog.text
    reports = read_observations(path, channels).reports
    assert list(reports.times) == list(pd.to_datetime(["2026-02-01T06", "2026-02-01T12"]))
    assert [*reports.sites.latitude, *reports.sites.longitude] == [60, -5, 10.5, -20]


# By name: the range of its values, and a unit with the way to it from ERA5's.
WRITTEN = {
    "t2m": ((220, 320), "°F", lambda kelvin: kelvin * 1.8 - 459.67),
    "msl": ((92_000, 105_000), "inHg", lambda pascals: pascals / 3386.389),
    "u10": ((-30, 30), "mph", lambda speed: speed * 3600 / 1609.344),
    "tp06": ((0, 0.2), "in", lambda metres: metres / 0.0254),
    "z500": ((48_000, 58_000), "dam", lambda geopotential: geopotential / 98.0665),
    "z850": ((12_000, 16_000), "dam", lambda geopotential: geopotential / 98.0665),
}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    layout=st.sampled_from(["wide", "long", "sounding"]),
    marks=st.sampled_from([",.", ";,", "\t.", "|."]),
    missing=st.sampled_from(["", "M", "MM", "---", "-9999"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_table_in_any_layout_is_read_back(
    tmp_path_factory, seed, layout, marks, missing, encoding
):
    random = np.random.default_rng(seed)
    places = {"station": ["Zürich", 'A "b", c;d', "NA"], "lat": random.uniform(-90, 90, 3)}
    keys = pd.DataFrame(places).assign(lon=random.uniform(-180, 360, 3))
    keys = keys.merge(pd.DataFrame({"time": pd.date_range(START, periods=2)}), "cross")
    true = pd.DataFrame({name: random.uniform(*own[0], 6) for name, own in WRITTEN.items()})
    true = true.mask(random.random(true.shape) < 0.2)
    table = keys.assign(**{f"{n} [{unit}]": way(true[n]) for n, (_, unit, way) in WRITTEN.items()})
    if layout == "long":
        table = table.melt(list(keys), value_name="observation")
        table[["variable", "units"]] = table.variable.str.extract(r"(.*) \[(.*)]")
    elif layout == "sounding":
        table = table.rename(columns={"z500 [dam]": 50_000, "z850 [dam]": 85_000})
        table = table.melt(list(table)[:-2], var_name="pressure [Pa]", value_name="z [dam]")
    table = pd.concat([table, table[:4]]).sample(frac=1, random_state=random)
    path = tmp_path_factory.getbasetemp() / "table.csv"
    table.to_csv(path, sep=marks[0], decimal=marks[1], na_rep=missing, encoding=encoding)

    found = read_observations(path, MODEL)
    latitude = found.reports.sites.latitude[found.reports.site]
    for name in WRITTEN:
        values = found.values.get(parse_channel(name), pd.Series([], np.empty(0, int)))
        rows = zip(latitude[values.index], found.reports.times[values.index], values, strict=True)
        expected = keys[["lat", "time"]].join(true[name]).dropna().sort_values(["lat", "time"])
        got = pd.DataFrame(sorted(rows), columns=list(expected))
        pd.testing.assert_frame_equal(got, expected.reset_index(drop=True), check_dtype=False)


@pytest.mark.parametrize("surface", [["msl"], ["u10", "u100"]])
def test_every_name_that_point_writes_means_its_channel(surface):
    channels = Task.of(6, surface, ["u", "Dust"], [10, 100, 850]).channels
    columns = {name: 1 + at for at, name in enumerate(channel_names(channels))} | {"msl": 1e5}
    found = read_observations(at_a_place(init="x", number=0, **columns), channels)
    expected = {c: columns[name] for c, name in zip(channels, channel_names(channels), strict=True)}
    assert {channel: values.item() for channel, values in found.values.items()} == expected


def test_a_masts_wind_is_not_taken_for_that_at_100_hpa():
    channels = Task.of(6, [], "zu", [100, 500]).channels
    assert list(read(at_a_place(u100=1, z500=5e4), channels)) == ["z500"]


@pytest.mark.parametrize(
    ("column", "value", "name", "expected"),
    [
        ("u10m", 3, "u10", 3),
        ("slp [hPa]", 1010, "msl", 101_000),
        ("msl_hPa", 1010, "msl", 101_000),
        ("air_pressure_at_mean_sea_level", 1e5, "msl", 1e5),
        ("TMP_2maboveground", 280, "t2m", 280),
        ("t2m_degF", 32, "t2m", 273.15),
        ("HGT_500mb", 5000, "z500", 49_033),
        ("H500", 5000, "z500", 49_033),
        ("tp06 [mm]", "T", "tp06", 0),
    ],
)
def test_a_column_may_have_any_name_that_a_map_may(column, value, name, expected):
    assert read(at_a_place(**{column: value})) == close_to(**{name: expected})


def test_a_column_of_units_is_used():
    table = at_a_place(t2m=[0, 32], t2m_units=["degC", "degF"])
    assert read(table) == close_to(t2m=[273.15, 273.15])
    assert read(table.rename(columns={"t2m_units": "unit"})) == close_to(t2m=[273.15, 273.15])


def test_a_row_of_units_is_told_from_a_row_of_missing_values(caplog):
    buoy = {"#YY": ["#yr", 2026], "MM": ["mo", 2], "DD": ["dy", 1], "t2m": ["degC", 7]}
    assert read(pd.DataFrame(buoy).assign(lat=40, lon=-70)) == close_to(t2m=280.15)
    silent = at_a_place(tp06=["M", 0.001]).assign(time=["M", START])
    assert read(silent) == close_to(tp06=0.001) and "row 1" in caplog.text


def test_a_long_tables_other_variables_are_named_and_not_read(caplog):
    table = at_a_place(variable=["t2m", "weather"], observation=[280, "rain"], source="x")
    assert read(table) == {"t2m": [280]} and "source, weather are not used" in caplog.text


def test_a_soundings_rows_are_read_at_their_levels(caplog):
    columns = {"pressure_hPa": [1003.5, 850, 640, 500], "temperature_C": [10, 0, -10, -20]}
    table = at_a_place(**columns, **{"geopotential height_m": [20, 1400, 3700, 5500]})
    assert read(table) == close_to(t850=273.15, t500=253.15, z850=13_729, z500=53_937)
    assert "2 rows have no level or lie on other levels" in caplog.text
    found = read_observations(table, MODEL, assimilating=True)
    between = found.values[parse_channel("t500")].index
    np.testing.assert_array_equal(found.reports.pressure[between], [640, np.nan])


def test_a_stations_pressure_is_no_level():
    assert list(read(at_a_place(pressure=[630.2, 850, 1000], temperature=280, msl=1e5))) == ["msl"]


@pytest.mark.parametrize(
    ("column", "usual", "weather", "fill"),
    [
        ("msl [hPa]", 1000, 999.9, 0),
        ("ws10 [m/s]", 5, 9, 99),
        ("ws10 [km/h]", 5, 99, -99),
        ("u300", 5, -99, -999),
        ("u850", 5, 9, -99),
        ("t2m [degF]", 50, 99, 999.9),
        ("tp06 [in]", 0, 0.99, 99.99),
        ("z300 [m]", 9000, 9999, 99_999),
        ("ivt", 500, 999, 9999),
    ],
)
def test_a_fill_value_is_one_only_where_it_cannot_be_weather(column, usual, weather, fill):
    table = at_a_place(**{column: [usual, weather, fill]})
    (values,) = read(table, [*MODEL, parse_channel("ivt")]).values()
    assert len(values) == 2


def test_a_repeated_report_counts_once():
    rows = [
        *[("A", 10, 280)] * 3,
        ("03772", 10, 280),  # The same report under another name.
        ("A", 10.001, 280),  # And at a position that is rounded otherwise.
        ("B", 10, 281),  # Another station at the same place.
        *[("C", 20, 282), ("C", 20, 282), ("C", 20, 284)],
        *[("SHIP", 30, 285), ("SHIP", 31, 285)],
    ]
    table = pd.DataFrame(rows, columns=["station", "lat", "t2m"]).assign(time=START, lon=0)
    assert read(table) == {"t2m": [280, 281, 283, 285, 285]}


def test_fields_are_derived_from_the_columns_unless_they_would_be_assimilated_twice():
    table = at_a_place(u10=[3, 3], v10=[4, None], gh500=5500, gh1000=100)
    wanted = [*map(parse_channel, ["ws10", "thickness"])]
    assert read(table, wanted) == close_to(ws10=5, thickness=[5400, 5400])
    table = at_a_place(r850=50, t850=283.15)
    # The Magnus formula gives 12.27 hPa at saturation.
    assert read(table)["q850"] == pytest.approx([0.622 * 6.135 / (850 - 0.378 * 6.135)], 1e-3)
    assert list(read(table, assimilating=True)) == ["r850", "t850"]


def test_gauges_are_summed_where_no_hour_is_missing():
    minutes = 53 + 60 * np.arange(12) + np.array([0, 1, -1] * 4)
    table = at_a_place(**{"tp [mm]": np.arange(12)}).assign(
        time=START + pd.to_timedelta(minutes, "min")
    )
    assert read(table.drop(8)) == close_to(tp06=[0.015, 0.021, 0.027])


def test_reported_humidity_is_over_water(caplog):
    # At -40 °C, the saturation pressure is 18.9 Pa over water and 12.8 Pa over ice.
    table = at_a_place(r300=[60, 60], t300=[233.15, None])
    assert read(table)["r300"] == pytest.approx([60 * 18.9 / 12.84], 1e-2)
    assert "1 humidities over water lack a temperature" in caplog.text
    for like_era5 in ({"humidity_over": "ice"}, {"init": START}):
        assert read(table.assign(**like_era5))["r300"] == [60, 60]


def test_the_caller_decides_about_a_few_impossible_values():
    found = read_observations(at_a_place(msl=[1013, 1e5, 1e5]), MODEL)
    found.refuse_faults(found.values, only_general=True)
    with pytest.raises(WeatherZooError, match=r"row 1: 1013 Pa is beyond .*msl \[hPa\]"):
        found.refuse_faults(found.values)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"msl [K]": 1}, "msl in 'K', which cannot be converted"),
        ({"tp06 [Mm]": 1}, "cannot be converted"),
        ({"msl": 1, "prmsl": 1}, "msl and prmsl, the same"),
        ({"msl": "high"}, "'high' is not a number"),
        ({"msl": 1, "latitude": 95}, "not from -90 to 90"),
        ({"msl": "M"}, "no value of msl"),
        ({"country": "NO"}, "no column for msl.*only country"),
        ({"z500": 5500}, r"metres of height.*z500 \[m\]"),
        ({"z850": 1450}, "metres of height"),
        ({"z500 [m]": 55_000}, "beyond any weather"),
        ({"level": [500, 850], "z": [5500, 1450]}, "metres of height"),
        ({"level": [105, 137], "t": 280}, "model levels"),
        ({"level [m]": 500, "t": 280}, "Give pressure levels"),
        ({"r850": [0.3, 0.9], "t850": 280}, "fractions"),
        ({"r300": 60}, "over water.*t300"),
        ({"tp06": [0, 0.2, 0.4]}, r"tp06 \[mm\]"),
        ({"tcwv": 30}, "whole column"),
        ({"t2m": 280, "elevation": 14_000}, r"elevation \[ft\]"),
    ],
)
def test_what_is_wrong_is_named(columns, message):
    with pytest.raises(WeatherZooError, match=message):
        read(at_a_place(**columns))


def test_places_have_stated_directions_and_heights_in_metres(caplog):
    columns = {"lat": [10, 20, -999], "lon [°W]": 75, "elev_ft": [1000, -999.9, 0], "name": "x"}
    places = read_places(pd.DataFrame(columns))
    np.testing.assert_allclose(places, [[10, -75, 304.8], [20, -75, np.nan]])
    assert "row 3" in caplog.text and "name are not used" in caplog.text
