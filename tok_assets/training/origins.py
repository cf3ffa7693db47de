"""Where the documents of a tokens file came from, as `keep_fields` stores it. Only this needs pyarrow."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tok_assets.errors import UserError


class Origins:
    def __init__(self, tokens: Path, hashes: npt.NDArray[np.uint64]) -> None:
        import pyarrow.parquet as pq
        import xxhash

        path = tokens.absolute().parent.parent / "documents" / f"{tokens.stem}.parquet"
        if not path.exists():
            raise UserError(f'{path}: no such file. Set keep_fields, such as ["file"], and run `tok-assets refresh`.')
        file = pq.ParquetFile(path)
        if file.metadata.metadata.get(b"hashes") != xxhash.xxh3_128_hexdigest(hashes.data).encode():
            raise UserError(f"{path} lists other documents than {tokens} has. Refresh, and open that file again.")
        self._starts = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
        self._group = functools.lru_cache(4)(file.read_row_group)

    def __getitem__(self, number: int) -> dict[str, Any]:
        group = int(self._starts.searchsorted(number, side="right")) - 1
        return self._group(group).slice(number - self._starts[group], 1).to_pylist()[0]
