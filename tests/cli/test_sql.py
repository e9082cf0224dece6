from rsi.records.ledger import LedgerWriter
from tests.support.cli import run_rsi


def test_sql_converts_decimals_to_numbers_and_nonfinite_values_to_null(tmp_path):
    LedgerWriter(tmp_path).close()
    result = run_rsi("sql", tmp_path, "SELECT 0 / 0, 1.25, [1 / 0], MAP {DATE '2020-01-02': 0.5}, 7", "--json")
    assert result.json["rows"] == [[None, 1.25, [None], {"2020-01-02": 0.5}, 7]]
