"""More machines, and more text."""

from bench import COMMAND, WITHOUT_DAGSTER, Bench
from inputs import HEADLINE
from measure import start_cold, table


def dask(bench: Bench) -> None:
    import distributed

    corpora = {name: bench.inputs.get(name) for name in HEADLINE}
    with distributed.LocalCluster(host="127.0.0.1", threads_per_worker=1, dashboard_address=None) as cluster:
        bench.configure(corpora, f'[compute]\nscheduler = "{cluster.scheduler_address}"\n')
        run = bench.cold(list(corpora.values()), *WITHOUT_DAGSTER)
    table("On Dask", ["Seconds", "The driver's processor seconds"], [[run.seconds, float(run.output.split()[-1])]])


def scale(bench: Bench) -> None:
    """Needs 55 GB of disk."""
    runs = []
    for copies in map(bench.inputs.get, ("onefold", "tenfold")):
        bench.configure({name: copies / name for name in HEADLINE})
        runs.append(bench.cold([copies], COMMAND, "build", settle=True))
    start_cold([bench.out], [])
    one, ten = runs
    rows: list[list[object]] = [
        ["Seconds", one.seconds, ten.seconds, ten.seconds / one.seconds],
        ["Peak MB", int(one.megabytes), int(ten.megabytes), ten.megabytes / one.megabytes],
    ]
    table("Ten times the input", ["", "1.65 GB", "16.5 GB", "Ratio"], rows)
