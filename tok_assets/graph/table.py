"""The graph, written once. The assets, `status`, `verify`, `clean` and the work ahead of Dagster derive from it.

corpus[p] ──► curated[p] ──► tokenizer ──► tokens[p] ──► counts[p] ──► rank_map ──► adaptive[p]
                   └─────────────────────────▲   ├─────────────────────────────────────▲
                                                 └──► mix ──► export_<format>
"""

from collections.abc import Mapping
from typing import Any

from tok_assets.graph.run import Run
from tok_assets.graph.stage import Stage
from tok_assets.graph.stages.adaptive import AdaptiveStage
from tok_assets.graph.stages.corpus import CorpusStage
from tok_assets.graph.stages.counts import CountsStage
from tok_assets.graph.stages.curated import CuratedStage
from tok_assets.graph.stages.export import ExportStage
from tok_assets.graph.stages.mix import MixStage
from tok_assets.graph.stages.rank_map import RankMapStage
from tok_assets.graph.stages.tokenizer import TokenizerStage
from tok_assets.graph.stages.tokens import TokensStage
from tok_assets.settings import Settings


def stages_of(settings: Settings) -> list[Stage[Any]]:
    """Each stage stands after its inputs. Those that the settings switch off are here too, for `clean`."""
    return [
        CorpusStage(settings),
        CuratedStage(settings),
        TokenizerStage(settings),
        TokensStage(settings),
        CountsStage(settings),
        RankMapStage(settings),
        AdaptiveStage(settings),
        MixStage(settings),
        *(ExportStage(settings, format) for format in dict.fromkeys(settings.export.formats)),
    ]


def new_run(settings: Settings, added: Mapping[str, str] | None = None) -> Run:
    return Run(settings, stages_of(settings), added)
