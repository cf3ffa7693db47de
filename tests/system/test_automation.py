"""The sensor and the schedule, tick by tick, with the runs that they ask for."""

import os
import socket
import subprocess

import dagster as dg
import psutil
import pytest
from inspection import failed_checks
from processes import started, wait_for
from support import BIN, BYTES, TRAINED, jsonl, prose

from tok_assets import UserError, dagster_definitions
from tok_assets.defs.abandoned import PROCESS_TAG
from tok_assets.defs.home import open_instance
from tok_assets.defs.names import Names


class Daemon:
    def __init__(self, project, instance):
        self.instance, self.cursor = instance, None
        self.definitions = dagster_definitions(project.root / "tok-assets.toml")
        self.repository = self.definitions.get_repository_def()

    def tick(self):
        """The runs that the sensor asks for, or its reason to ask for none."""
        context = dg.build_sensor_context(self.instance, self.cursor, repository_def=self.repository)
        result = self.repository.get_sensor_def("sources_changed").evaluate_tick(context)
        self.cursor = result.cursor
        return result.run_requests or result.skip_message

    def settle(self):
        """Two ticks, and the runs of the second: their job, their partition and whether they succeeded."""
        assert "Waiting for the files to stand still" in self.tick()
        return [
            (request.job_name, request.tags.get("dagster/partition"), self.execute(request)) for request in self.tick()
        ]

    def execute(self, request, job=None):
        definition = self.repository.get_job(job or request.job_name)
        return definition.execute_in_process(instance=self.instance, tags=request.tags, raise_on_error=False).success

    def add_running(self, tags):
        job = self.repository.get_job("refresh")
        return self.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=Names().writes_tag | tags)


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.mark.slow
def test_the_sensor_follows_the_sources(project, instance):
    project.write({"a/1.txt": "one", "b/1.txt": "two"}).build()
    daemon = Daemon(project, instance)
    assert daemon.settle() == [("refresh", "a", True), ("refresh", "b", True)]  # This instance had not heard of them.
    assert daemon.tick() == "Everything is current."

    for copied in ("th", "thr"):
        project.write({"a/2.txt": copied})
        assert daemon.tick() == "Waiting for the files to stand still: a."
    project.write({"a/2.txt": "three", "b/2.jsonl": "{broken", "añejo.txt": "new"})
    assert daemon.settle() == [("refresh", "a", True), ("refresh", "añejo", True), ("refresh", "b", False)]
    assert project.documents("a") == ["one", "three"]
    assert daemon.tick() == daemon.tick() == "Failed, and waiting for the inputs to change: b."

    project.write({"b/2.jsonl": jsonl("mended")})
    (project.corpora / "añejo.txt").unlink()
    assert daemon.settle() == [("refresh", "b", True)]
    assert daemon.tick() == "Removed, with the outputs kept until `tok-assets clean`: añejo."

    project.configure("[tokeniser]\n")
    with pytest.raises(UserError, match="Did you mean `tokenizer`"):  # The UI shows such a tick as failed.
        daemon.tick()


def test_a_first_build_is_tried_again_once_the_bad_corpus_is_gone(project, instance):
    project.configure(TRAINED).write({"a.jsonl": jsonl(*prose(30)), "bad.jsonl": "{broken", "c.txt": "text"})
    daemon = Daemon(project, instance)
    assert daemon.settle() == [("build", None, False)]
    (project.corpora / "bad.jsonl").unlink()
    assert daemon.settle() == [("build", None, True)]
    assert len(project.ids("a", "adaptive")) == 30


def test_a_living_run_holds_the_sensor_back_and_a_killed_one_does_not(project, instance):
    project.write({"a.txt": "one"}).build()
    project.write({"a.txt": "two"})
    daemon = Daemon(project, instance)
    living, place = daemon.add_running({}), f"{psutil.Process().create_time():.0f} {socket.gethostname()}"
    ended = subprocess.check_output(["sh", "-c", "echo $$"], text=True).strip()
    # A retried run inherits the tag of the run that it repeats, whose process has ended.
    for tag in f"{living.run_id} {os.getpid()} {place}", f"another-run {ended} {place}":
        instance.add_run_tags(living.run_id, {PROCESS_TAG: tag})
        assert daemon.tick() == daemon.tick() == "A run is under way."

    instance.add_run_tags(living.run_id, {PROCESS_TAG: f"{living.run_id} {ended} {place}"})
    assert [request.tags.get("dagster/partition") for request in daemon.tick()] == ["a"]
    assert instance.get_run_by_id(living.run_id).is_failure


@pytest.mark.parametrize("end", [dg.DagsterRunStatus.CANCELED, dg.DagsterRunStatus.FAILURE])
def test_a_run_that_was_stopped_is_asked_for_again_but_not_for_ever(project, instance, end):
    project.write({"a.txt": "one"}).build()
    daemon = Daemon(project, instance)
    daemon.tick()
    for _ in range(3):
        [request] = daemon.tick()
        instance.create_run_for_job(daemon.repository.get_job("refresh"), status=end, tags=request.tags)
    assert daemon.tick() == "Failed, and waiting for the inputs to change: a."


@pytest.mark.slow
def test_the_schedule_refreshes_what_is_stale(project):
    project.configure(f'{BYTES}[refresh]\ncron = "0 3 * * *"\ntimezone = "Europe/Paris"\n')
    project.write({"a.txt": "one", "b.txt": "two"}).command("build")
    instance = open_instance(project.open_run().settings)  # A schedule's context takes no ephemeral one.
    daemon = Daemon(project, instance)
    schedule = daemon.repository.get_schedule_def("refresh_by_the_clock")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * *", "Europe/Paris")

    def tick():
        return schedule.evaluate_tick(dg.build_schedule_context(instance, repository_def=daemon.repository))

    assert tick().skip_message == "Everything is current."
    project.write({"b.txt": "zzzz"})
    [request] = tick().run_requests
    assert daemon.execute(request, "refresh")
    assert project.documents("b") == ["zzzz"]
    assert failed_checks(instance) == {"rank_map_has_not_drifted": "WARN"}


@pytest.mark.slow
def test_the_real_daemon_runs_the_schedule(project):
    """Waits for the next full minute. The sensor's one tick asks for nothing."""
    project.configure(f'{BYTES}[refresh]\ncron = "* * * * *"\ntimezone = "Asia/Kathmandu"\ninterval_seconds = 3600\n')
    project.write({"a.txt": "one", "b.txt": "two"}).command("build")
    project.write({"b.txt": "three", "new.txt": "four"})
    daemon = [BIN / "dagster-daemon", "run", "-m", "tok_assets.definitions"]
    environment = os.environ | {"DAGSTER_HOME": str(project.out / "dagster")}
    with (
        open_instance(project.open_run().settings) as instance,
        started(daemon, project.root / "daemon.log", cwd=project.root, env=environment) as process,
    ):
        wait_for(lambda: sum(run.is_finished for run in instance.get_runs()) == 3, "two runs", pause=0.5)
        runs = {
            (run.tags["dagster/schedule_name"], run.tags["dagster/partition"], run.is_success)
            for run in instance.get_runs(limit=2)
        }
    assert runs == {("refresh_by_the_clock", name, True) for name in ("b", "new")}, process.said()
    assert project.documents("b") + project.documents("new") == ["three", "four"]


@pytest.mark.parametrize("keys", ['cron = "daily"', 'cron = "0 3 * * *"\ntimezone = "Paris"'])
def test_a_bad_schedule_is_explained(project, keys):
    project.configure(f"{BYTES}[refresh]\n{keys}\n")
    with pytest.raises(UserError, match="cron or timezone is not valid"):
        dagster_definitions(project.root / "tok-assets.toml")
