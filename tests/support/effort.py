"""CI tries more seeds and commit boundaries. Any other run takes a small sample, to stay quick."""

import os

EVERYTHING = bool(os.environ.get("TIDEBOOK_TEST_EVERYTHING"))


def seeds(count):
    """TIDEBOOK_TEST_SEEDS=100-199 chooses others."""
    if chosen := os.environ.get("TIDEBOOK_TEST_SEEDS"):
        first, _, last = chosen.partition("-")
        return range(int(first), int(last or first) + 1)
    return range(count if EVERYTHING else -(-count // 4))
