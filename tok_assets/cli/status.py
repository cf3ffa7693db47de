"""`tok-assets status`"""

import json
from argparse import Namespace

from tok_assets.cli.common import open_run
from tok_assets.cli.summary import report_left_out
from tok_assets.cli.terminal import table
from tok_assets.graph.status import Reasons, removed_corpora, status_of
from tok_assets.sources.discovery import corpora_folder_entries


def run(arguments: Namespace) -> None:
    with open_run(arguments.config, arguments.source) as run:
        status = status_of(run)
    if arguments.json:
        corpora = {
            name: {"current": name not in status.stale, "split": run.sources[name].role, "assets": _as_json(reasons)}
            for name, reasons in status.corpora.items()
        }
        passed_over = {problem.file: problem.cause for problem in corpora_folder_entries(run.settings.sources)[1]}
        rest = {"shared": _as_json(status.shared), "removed": removed_corpora(run), "passed_over": passed_over}
        print(json.dumps({"corpora": corpora, **rest}, indent=2))
        return
    rows = [[stage, "stale" if reason else "current", reason or ""] for stage, reason in status.shared.items()]
    for name, reasons in status.corpora.items():
        stale = [stage for stage, reason in reasons.items() if reason]
        rows.append([name, "stale", f"{', '.join(stale)}: {reasons[stale[0]]}"] if stale else [name, "current", ""])
    table(rows)
    report_left_out(run)


def _as_json(reasons: Reasons) -> dict[str, object]:
    return {stage: {"current": reason is None, "reason": reason} for stage, reason in reasons.items()}
