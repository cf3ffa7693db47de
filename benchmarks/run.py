"""The benchmarks behind docs/performance.md: run.py [--data DIR] [--rounds N] [SECTION...]

Every figure is a whole process, start-up included. TOK_ASSETS_PEER_PYTHON names the peers' environment.
TOK_ASSETS_MINHASH_PYTHON names the one for peer_minhash.py.
If TOK_ASSETS_RELEASE names the `tok-assets` command of an earlier release, some races include it.
"""

import argparse
import compileall
import os
import shutil
import sys
import time
from pathlib import Path

from bench import Bench
from conversations import conversations
from curating import curating, curating_at_scale
from exports import exports
from headline import after_build, headline, slow_tokenizers
from interfaces import interfaces
from measure import HERE
from paths import bpe, paths
from scale import scale
from training import loader
from versions import versions

SECTIONS = {
    section.__name__: section
    for section in (
        headline,
        slow_tokenizers,
        versions,
        after_build,
        paths,
        interfaces,
        loader,
        exports,
        conversations,
        bpe,
        scale,
        curating,
        curating_at_scale,
    )
}
USUAL = [name for name in SECTIONS if not name.startswith("curating")]  # `make bench-curating` runs those.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=USUAL, help=f"any of: {' '.join(SECTIONS)}")
    parser.add_argument("--data", type=Path, default=HERE.parent / "data/bench", help="where inputs are kept")
    parser.add_argument("--rounds", type=int, default=1, help="of each race but the headline's, which take five")
    arguments = parser.parse_args()
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    compileall.compile_dir(HERE.parent / "tok_assets", quiet=1)  # As an installed package is.
    bench = Bench(arguments.data.resolve(), arguments.rounds)
    for section in arguments.sections:
        started = time.monotonic()
        SECTIONS[section](bench)
        print(f"{section} took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    shutil.rmtree(bench.home)


if __name__ == "__main__":
    main()
