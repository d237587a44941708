"""Rules for the BigQuery functions and operators that sqlglot would translate with a different result.

Each module has `RULES`. A rule is called for each node, leaves first, and returns its replacement or None. If a
database cannot give BigQuery's result, the rule raises Unsupported.
"""

from tidebook.components.functions import arrays, casts, geography, numbers, patterns, text, times

RULES = [rule for module in (numbers, casts, text, patterns, times, arrays, geography) for rule in module.RULES]
