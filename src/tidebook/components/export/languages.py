"""The procedural languages that jobs can be exported to."""

from typing import NamedTuple

from tidebook.components.dialects import BIGQUERY, POSTGRES, Dialect


class Language(NamedTuple):
    """The syntax of one language, as templates for `str.format`."""

    dialect: Dialect
    procedure: str
    argument: str
    declare: str
    assign: str
    execute: str
    count_rows: str
    fail: str
    catch: str
    literal: str
    """An expression for a value as a literal in SQL text."""
    as_text: str
    business_date: str
    set_zone: str


LANGUAGES = {
    "postgres": Language(
        POSTGRES,
        procedure="CREATE OR REPLACE PROCEDURE {name}({arguments})\nLANGUAGE plpgsql SET timezone = 'UTC' AS {tag}\n"
        "DECLARE\n{declarations}BEGIN\n{body}END\n{tag};\n",
        argument="{} text DEFAULT NULL",
        declare="{} {};",
        assign="{} := {};",
        execute="EXECUTE {}",
        count_rows="GET DIAGNOSTICS {} = ROW_COUNT;",
        fail="RAISE EXCEPTION '%', {};",
        catch="EXCEPTION WHEN OTHERS THEN {} := SQLERRM;",
        literal="quote_nullable({})",
        as_text="CAST({} AS text)",
        business_date="CAST(COALESCE(CAST({} AS timestamp), CAST(now() AT TIME ZONE {} AS date)) AS text)",
        set_zone="SET LOCAL timezone = {};",
    ),
    "bigquery": Language(
        BIGQUERY,
        procedure="CREATE OR REPLACE PROCEDURE {name}({arguments})\nBEGIN\n{declarations}{body}END;\n",
        argument="{} STRING",
        declare="DECLARE {} {};",
        assign="SET {} = {};",
        execute="EXECUTE IMMEDIATE {}",
        count_rows="SET {} = @@row_count;",
        fail="RAISE USING MESSAGE = {};",
        catch="EXCEPTION WHEN ERROR THEN SET {} = @@error.message;",
        literal="FORMAT('%T', {})",
        as_text="CAST({} AS STRING)",
        business_date="CAST(COALESCE(CAST({} AS DATETIME), DATETIME(CURRENT_DATE({}))) AS STRING)",
        set_zone="SET @@time_zone = {};",
    ),
}
