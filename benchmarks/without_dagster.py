"""What `tok-assets build` does, less Dagster: without_dagster.py [tokenizer | tokens]

It stops after the asset named, and prints the processor time of this process: the driver's serial share.
"""

import os
import sys
import time

from tok_assets.cli import prepare_process


def main(last_asset: str = "") -> None:
    prepare_process()  # Before the imports, as in the command.
    from tok_assets import pipeline, stages
    from tok_assets.run import Run
    from tok_assets.settings import load_settings

    with Run(load_settings()) as run:
        run.pool.fork_workers()
        started = time.process_time()
        if not last_asset:
            pipeline.build(run)
        else:
            tokenizer = pipeline.begin_build(run)
        if last_asset == "tokens":
            run.in_bundles(lambda some: stages.current_tokens(run, some, tokenizer), run.sources)
        print(time.process_time() - started, flush=True)
    os._exit(0)  # As the command does.


if __name__ == "__main__":
    main(*sys.argv[1:])
