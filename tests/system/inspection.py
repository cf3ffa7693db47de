"""What a project's build folder and Dagster home hold, and what they should."""

import shutil

import dagster as dg
import h5py
from support import Project


def clean_outputs(project, folder, settings=None):
    """The outputs of a build from nothing, in this process, of a copy of the project's sources."""
    twin = Project(folder).configure(settings or (project.root / "tok-assets.toml").read_text())
    shutil.copytree(project.corpora, twin.corpora, dirs_exist_ok=True)
    twin.build()
    return twin.outputs()


def instance_of(project):
    return dg.DagsterInstance.from_config(str(project.out / "dagster"))


def materialization(instance, asset, name=None):
    """The latest one."""
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[name] if name else None)
    return instance.fetch_materializations(wanted, limit=1).records[0].asset_materialization


def metadata(instance, asset, name=None):
    return {key: value.value for key, value in materialization(instance, asset, name).metadata.items()}


def leftovers(project):
    """Files that only an unfinished run has."""
    return [
        path
        for path in project.out.rglob("*")
        if path.is_file() and (path.suffix == ".partial" or path.is_relative_to(project.out / "work"))
    ]


def overwrite(path, dataset, index, value):
    """Damage one element in place, as a failing disk would."""
    with h5py.File(path, "r+") as file:
        file[dataset][index] = value


def failed_checks(instance):
    """Those of the latest run, with their severity."""
    logs = instance.all_logs(instance.get_runs()[0].run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    results = (entry.dagster_event.event_specific_data for entry in logs)
    return {result.check_name: result.severity.value for result in results if not result.passed}
