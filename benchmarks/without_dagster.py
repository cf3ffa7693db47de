"""What `tok-assets build` does, less Dagster: without_dagster.py [tokenizer | tokens]

It stops after the asset named, and prints the processor time of this process: the driver's serial share.
"""

import os
import sys
import time

from tok_assets.cli import prepare_process


def main(last_asset: str = "") -> None:
    prepare_process()  # Before the imports, as in the command.
    from tok_assets.graph.run import Run
    from tok_assets.graph.table import stages_of
    from tok_assets.settings import load_settings

    stages = stages_of(settings := load_settings())
    n_wanted = [stage.name for stage in stages].index(last_asset) + 1 if last_asset else len(stages)
    for stage in stages[n_wanted:]:  # They stay in the table, since earlier stages look at what they have stored.
        stage.works_ahead = False
    with Run(settings, stages) as run:
        run.pool.fork_workers()
        started = time.process_time()
        run.hold()
        run.select(run.stages, run.sources)
        run.work_ahead()
        for stage in (stage.name for stage in stages[:n_wanted] if stage.is_enabled):
            for _, output in run.checked_outputs(stage, run.due(stage)):
                run.publish(output.result())
        print(time.process_time() - started, flush=True)
    os._exit(0)  # As the command does.


if __name__ == "__main__":
    main(*sys.argv[1:])
