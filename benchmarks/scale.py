"""Ten times the text, on this machine and on a Dask cluster. It needs 55 GB of disk."""

from bench import COMMAND, Bench
from inputs import HEADLINE
from measure import start_cold, table

GIGABYTES = {"onefold": 1.65, "tenfold": 16.5}  # Of text.


def scale(bench: Bench) -> None:
    import distributed

    rows = [["Local", *_row(bench, "")]]
    with distributed.LocalCluster(host="127.0.0.1", threads_per_worker=1, dashboard_address=None) as cluster:
        rows.append(["Dask", *_row(bench, f'[compute]\nscheduler = "{cluster.scheduler_address}"\n')])
    header = ["", "Seconds", "Peak MB", "The driver's processor seconds", "The same, for each further GB"]
    table("1.65 GB, then 16.5 GB", header, rows)


def _row(bench: Bench, settings: str) -> list[object]:
    runs = []
    for copies in map(bench.inputs.get, GIGABYTES):
        bench.configure({name: copies / name for name in HEADLINE}, settings)
        runs.append(bench.cold([copies], COMMAND, "build", settle=True))
    start_cold([bench.out], [])
    one, ten = runs
    return [
        f"{one.seconds:.1f}, {ten.seconds:.1f}",
        f"{one.megabytes:.0f}, {ten.megabytes:.0f}",
        f"{one.driver_seconds:.2f}, {ten.driver_seconds:.2f}",
        (ten.driver_seconds - one.driver_seconds) / (GIGABYTES["tenfold"] - GIGABYTES["onefold"]),
    ]
