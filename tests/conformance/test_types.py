"""PostgreSQL is sent most values in binary, which the suite's few rows do not show."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest
from conformance.tables import PostgreSQL

from tidebook.testing import LoadJob
from tidebook.testing.type_tests import COLUMNS, round_trip


@pytest.mark.server
def test_the_values_that_postgresql_is_sent_in_binary_survive_too(request, project):
    choose, many = random.Random(1), pa.arange(0, 200)
    columns = {
        name: values.take([row % 4 for row in range(len(many))])
        for name, values in COLUMNS.items()
        if name not in ("huge", "money", "numbers", "words")
    }
    for scale in range(19):
        sizes = [10**18 - 1, *(choose.randrange(10 ** choose.randrange(19)) for _ in range(len(many) - 2))]
        numbers = [Decimal(size * choose.choice((1, -1))).scaleb(-scale) for size in sizes]
        columns[f"scale_{scale}"] = pa.array([*numbers, None], pa.decimal128(18, scale))
    columns |= {"id": many, "tiny": pa.repeat(pa.scalar(Decimal("-1e-9"), pa.decimal128(18, 9)), len(many))}
    round_trip(LoadJob(project, PostgreSQL(request, project)), columns)
