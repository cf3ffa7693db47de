"""What `tok-assets build` does, less Dagster. Prints the processor time of this process: the driver's serial share."""

import time

from tok_assets import pipeline
from tok_assets.config import load_settings
from tok_assets.run import Run

if __name__ == "__main__":
    with Run(load_settings()) as run:
        started = time.process_time()
        pipeline.build(run)
        print(time.process_time() - started)
