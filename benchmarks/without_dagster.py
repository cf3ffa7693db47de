"""What `tok-assets build` does, less Dagster. Prints the processor time of this process: the driver's serial share."""

import gc
import time

from tok_assets import pipeline
from tok_assets.config import load_settings
from tok_assets.run import Run

if __name__ == "__main__":
    gc.set_threshold(100_000, 50, 100)  # As the command does.
    with Run(load_settings()) as run:
        run.pool.fork_workers()
        started = time.process_time()
        pipeline.build(run)
        print(time.process_time() - started)
