from experiments import verdict_speed
from rsi.tasks.load import load_tasks
from tests.support.docker_engine import get_base_image
from tests.support.generated_tasks import write_tasks


def test_warm_workers_give_the_verdicts_of_a_new_container(isolated, tmp_path):
    get_base_image()
    tasks = load_tasks(write_tasks(tmp_path / "tasks.jsonl", 1)).tasks
    result = verdict_speed.measure_workloads(tasks, isolated, rollouts=0, directory=tmp_path / "suites")["score"]
    assert result["agreed"] == result["compared"] == {"bubblewrap": 6, "docker": 6}
