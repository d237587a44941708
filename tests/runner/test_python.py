import pytest

DAYS = "window: {start: 2026-01-01, end: 2026-01-02}"
LOAD = "jobs: {j: {from: {python: 'mine:rows'}, to: {table: t}}}"


def test_a_function_gets_what_it_asks_for_by_name_or_all_at_once(project):
    project.write(
        "jobs/daily.py",
        """
        def by_name(start, region, untouched=1):
            print("named", start.date(), region, untouched)

        async def whole(unit):
            print("whole", unit.window.end.isoformat(), unit.params["region"], unit.job_config_name)
    """,
    )
    project.configure(f"""
        context: {{region: eu}}
        jobs:
          a: {{python: "jobs.daily:by_name", {DAYS}}}
          b: {{python: "jobs.daily:whole", {DAYS}}}
    """)
    project("run", "--date", "2026-01-02")
    log = project("logs").out
    assert "OUTPUT - named 2026-01-02 eu 1" in log and "OUTPUT - whole 2026-01-03T00:00:00+00:00 eu b" in log


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def run(): 1 / 0", "ZeroDivisionError: division by zero"),
        ("def other(): pass", "has no function `run`"),
        ("def run(): yield 1", "none of it has run"),
        ("def run(start, regoin): pass", "asks for `regoin`"),
        ("def run():\n  while True: pass", "timed out"),
    ],
)
def test_a_function_that_goes_wrong_fails_its_unit_with_the_cause(project, code, cause):
    project.write("mine.py", code)
    project.configure(f"jobs: {{j: {{python: 'mine:run', timeout: PT{1 if 'while' in code else 60}S}}}}")
    assert cause in project("run", status=1).text


def test_a_source_may_yield_records_pages_objects_and_arrow(project):
    project.write(
        "mine.py",
        """
        import dataclasses, decimal, pyarrow

        @dataclasses.dataclass
        class Order:
            id: int
            price: decimal.Decimal

        def rows():
            reused = {}
            for reused["id"] in range(1, 5001):
                yield reused
            yield [Order(9007199254740993, decimal.Decimal("0.10")), {"id": -1}]
            yield pyarrow.table({"id": [-2, -3]})
    """,
    )
    project.configure(LOAD)
    project("run")
    assert project.rows("select count(distinct id), max(id), max(price)::text from t") == [
        (5004, 9007199254740993, "0.10")
    ]


@pytest.mark.parametrize("ending", ["raise OSError('gone')", "raise SystemExit(0)", "__import__('os')._exit(0)"])
def test_a_source_that_ends_early_publishes_nothing(project, ending):
    project.write("mine.py", f"def rows():\n  yield from ({{'id': n}} for n in range(5000))\n  {ending}")
    project.configure(LOAD)
    project("run", status=1)
    project("query", "select * from t", status=2)


def test_an_async_generator_is_named_as_the_cause(project):
    project.write("feed.py", "async def rows():\n    yield {'id': 1}\n")
    project.configure("jobs: {j: {from: {python: 'feed:rows'}, to: {table: t}}}")
    assert "async generator, which is not supported" in project("run", status=1).text


def test_the_log_has_the_traceback_of_a_function_that_raises(project):
    project.write("mine.py", "def rows():\n    raise OSError('gone')\n")
    project.configure(LOAD)
    assert "OSError: gone" in project("run", status=1).text
    assert 'mine.py", line 2, in rows' in project("logs", user_traceback=True).out
