from concurrent.futures import ThreadPoolExecutor

import pytest

from data_splits.register import TasksAlreadyReservedError, ValidationRegister
from rsi.core.errors import InputError


@pytest.fixture
def register(tmp_path):
    return ValidationRegister(tmp_path / "register.json")


def test_reserve_tasks_spends_tasks_permanently_on_one_winner(register, tmp_path):
    register.reserve_tasks("one", tmp_path / "deleted", {"a", "b"}, spent_on="winner")
    register.reserve_tasks("one", tmp_path / "deleted", {"a", "b"}, spent_on="winner")
    register.release_reservation("one")
    assert ValidationRegister(register.path).get_spent_fingerprints() == {"a", "b"}
    with pytest.raises(TasksAlreadyReservedError, match="another winner"):
        register.reserve_tasks("one", tmp_path, {"a", "b"}, spent_on="other")
    with pytest.raises(TasksAlreadyReservedError, match="deleted"):
        register.reserve_tasks("two", tmp_path, {"b", "c"})


def test_get_pending_reservations_omits_released_and_deleted_runs(register, tmp_path):
    (tmp_path / "run").mkdir()
    register.reserve_tasks("one", tmp_path / "run", {"a"})
    register.reserve_tasks("two", tmp_path, {"b"})
    assert (
        [reservation.marks for reservation in register.get_pending_reservations()],
        register.get_spent_fingerprints(),
    ) == (
        [("a",), ("b",)],
        set(),
    )
    (tmp_path / "run").rmdir()
    register.release_reservation("two")
    assert register.get_pending_reservations() == []


def test_reserve_tasks_replaces_reservation_of_reused_directory(register, tmp_path):
    register.reserve_tasks("deleted", tmp_path, {"a", "b"})
    assert register.get_pending_reservations("new", tmp_path) == []
    register.reserve_tasks("new", tmp_path, {"a"})
    assert [reservation.marks for reservation in register.get_pending_reservations()] == [("a",)]


def test_reserve_tasks_lets_one_concurrent_run_spend_a_task(register, tmp_path):
    def try_spend(number):
        try:
            ValidationRegister(register.path).reserve_tasks(
                f"run{number}", tmp_path, {"shared", f"own{number}"}, spent_on="winner"
            )
        except TasksAlreadyReservedError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(try_spend, range(8))) == 1


@pytest.mark.parametrize(("text", "message"), [('{"format_version": 9}', "version 9 is newer"), ("{", "damaged")])
def test_get_spent_fingerprints_rejects_unreadable_register(register, text, message):
    register.path.write_text(text)
    with pytest.raises(InputError, match=message):
        register.get_spent_fingerprints()


def test_reserve_tasks_accepts_moved_run_and_rejects_copy(register, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    register.reserve_tasks("one", first, {"a"}, spent_on="winner")
    with pytest.raises(TasksAlreadyReservedError, match="a copy of the run in"):
        register.reserve_tasks("one", second, {"a"}, spent_on="winner")
    first.rename(second)
    register.reserve_tasks("one", second, {"a"}, spent_on="winner")
    with pytest.raises(TasksAlreadyReservedError, match="second"):
        register.reserve_tasks("one", first, {"a"}, spent_on="winner")


def test_record_decision_upgrades_version_1_register_and_keeps_reservations(register):
    register.path.write_text(
        '{"format_version": 1, "claims": {"one": {"folder": "x", "marks": ["a"], "spent_on": "w"}}}'
    )
    assert register.get_decision("one") is None
    register.record_decision("one", {"released": False})
    assert (register.get_spent_fingerprints(), register.get_decision("one")) == ({"a"}, {"released": False})


def test_record_shaping_accumulates_tasks_for_descendants_and_spends_none(register, tmp_path):
    register.record_shaping(tmp_path, "strategy", {"a"}, {"edit"})
    register.record_shaping(tmp_path, "strategy", {"b"}, {"edit"})
    register.reserve_tasks("unrelated", tmp_path, {"a"})
    assert [entry.shaped_by for entry in register.find_ancestors("descendant", {"edit"})] == [("a", "b")]
    assert register.get_spent_fingerprints() == set()
