from tidebook.templates import Secrets

SECRET = "4111-plain-text"


def files_holding(project, text):
    written = (path for path in project.root.rglob("*") if path.is_file() and path.parent.name != "in")
    return [path for path in written if text.encode() in path.read_bytes()]


def test_encrypted_columns_keep_their_spelling_and_hide_equal_values(load):
    load.configure("encrypt: [CARD, pin]", "derive: {last: 'right(card, 4)'}")
    load.csv(card=[SECRET, SECRET, ""], pin=["1.50", "2", "3"])
    load.run()
    (first, pin, last), (second, *_), (third, *_) = load.query("select card, pin, last from t")
    assert [Secrets().decrypt(value) for value in (first, second, pin)] == [SECRET, SECRET, "1.50"]
    assert (first != second, third, last) == (True, None, "text")
    assert files_holding(load.project, SECRET) == []
    load.project("verify")


def test_an_unchanged_pull_gives_the_same_rows(load):
    load.configure("encrypt: card")
    load.csv(card=[SECRET], n=["1"])
    load.run()
    before = load.query("from t")
    load.run("--full")
    assert load.query("from t") == before


def test_an_encrypted_key_still_merges(load):
    load.configure("encrypt: card", to="key: card")
    load.csv(card=[SECRET], n=["1"])
    load.csv(card=["other", SECRET], n=["2", "3"])
    load.run()
    assert load.query("select n from t order by 1") == [(2,), (3,)]


def test_rejects_do_not_show_what_is_encrypted(load):
    load.configure("encrypt: card", "columns: {card: bigint}")
    load.deliver(f"card,n\n1,1\n{SECRET},2\n{SECRET},3,ragged\n")
    assert SECRET not in load.fail()
    raws = [Secrets().decrypt(raw) for (raw,) in load.query("select raw from t_rejects")]
    assert [SECRET in raw for raw in raws] == [True, True]
    assert files_holding(load.project, SECRET) == []


def test_a_failed_expression_does_not_show_what_is_encrypted(load):
    load.configure("encrypt: card", "derive: {n: card::int}")
    load.csv(card=[SECRET], name=["a"])
    assert "derived column `n`" in load.fail()
    assert files_holding(load.project, SECRET) == []


def test_a_misspelt_column_is_not_loaded_in_clear(load):
    load.configure("encrypt: crad")
    load.csv(card=[SECRET], name=["a"])
    assert "Did you mean `card`?" in load.fail()
