from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tidebook.config.windows import Range, Windowing
from tidebook.planning.timeline import timeline
from tidebook.planning.units import Unit, Window, gaps, key_text, make_key, merge_windows, parse_key
from tidebook.times import Duration, to_datetime, to_instant

AWKWARD = ["Pacific/Apia", "Australia/Lord_Howe", "America/Sao_Paulo", "America/Havana", "Africa/Casablanca"]
zones = st.one_of(st.sampled_from(AWKWARD), st.sampled_from(sorted(available_timezones()))).map(ZoneInfo)
steps = st.sampled_from(["PT45M", "PT1H", "PT6H", "PT24H", "P1D", "P1DT1H", "P3D", "P1W", "P1M", "P3M", "P1Y"]).map(
    Duration.parse
)
moments = st.datetimes(datetime(2005, 1, 1), datetime(2030, 1, 1))
starts = st.one_of(moments.map(datetime.date), moments)


def assert_tiles(line):
    windows = list(line.windows(line.due))
    assert all(window.start < window.end for window in windows)
    assert all(before.end == after.start for before, after in pairwise(windows))
    assert not windows or (windows[0].start, windows[-1].end) == line.due
    assert len({Unit("job", (), window).id for window in windows}) == len(windows)
    return windows


@settings(max_examples=300)
@given(zones, steps, starts, st.floats(0, 60), st.booleans())
@example(ZoneInfo("Pacific/Apia"), Duration(days=1), date(2011, 12, 25), 10, False)
@example(ZoneInfo("America/Sao_Paulo"), Duration(days=1), date(2017, 10, 15), 5, False)
def test_windows_tile_time_in_any_zone(zone, step, start, lengths, is_open):
    now = to_instant(start, zone) + int(lengths * step.average_micros)
    line = timeline(Windowing(start=start, every=step, open=is_open), zone, now)
    assert_tiles(line)
    assert line.due.start == to_instant(start, zone)
    assert line.due.end > now if is_open else now - 2 * step.average_micros - 10**11 < line.due.end <= now


@given(zones, steps, moments, st.integers(0, 20), st.floats(0, 10))
def test_a_relative_start_keeps_its_edges_from_run_to_run(zone, step, moment, back, later):
    windowing = Windowing(start=Duration(*(part * back for part in step)), every=step)
    now = to_instant(moment, UTC)
    first, second = (
        assert_tiles(timeline(windowing, zone, at)) for at in (now, now + int(later * step.average_micros))
    )
    assert all(one == other for one in first for other in second if one.overlaps(other))


@given(zones, moments, st.integers(1, 90), st.sampled_from(["PT6H", "P1D", "P1W"]), st.booleans())
def test_coarse_history_meets_fine_recent_windows(zone, moment, days, fine, relative):
    edge = Duration(days=days) if relative else moment.date() - timedelta(days=days)
    ranges = (Range(every=Duration(months=1), end=edge), Range(every=Duration.parse(fine)))
    line = timeline(Windowing(start=date(2004, 1, 31), every=ranges), zone, to_instant(moment, UTC))
    assert assert_tiles(line)


@given(zones, moments)
def test_days_begin_at_local_midnight(zone, moment):
    line = timeline(Windowing(start=Duration(days=20)), zone, to_instant(moment, UTC))
    for window in line.windows(line.due):
        assert to_datetime(window.start, zone).date() != to_datetime(window.start - 1, zone).date()


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 8))))
def test_gaps_and_coverage_make_up_the_whole(parts):
    covered = [Window(start, start + length) for start, length in parts]
    points = {point for window in covered for point in range(*window)}
    assert {point for window in merge_windows(covered) for point in range(*window)} == points
    assert [point for gap in gaps(Window(5, 35), covered) for point in range(*gap)] == sorted({*range(5, 35)} - points)


@given(st.dictionaries(st.text(min_size=1), st.text(), max_size=4))
def test_any_key_survives_the_ledger(values):
    assert parse_key(key_text(make_key(values))) == make_key(values)
