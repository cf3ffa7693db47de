"""`tok-assets init`"""

from argparse import Namespace
from importlib import resources
from pathlib import Path

from tok_assets.cli.terminal import say, short
from tok_assets.settings import FILE_NAME, load_settings


def run(arguments: Namespace) -> None:
    settings_file = Path(arguments.config or FILE_NAME)
    settings_file.parent.mkdir(parents=True, exist_ok=True)
    for path, template in ((settings_file, FILE_NAME), (settings_file.with_name("workspace.yaml"), "workspace.yaml")):
        if path.exists():
            say(f"{path} is there already, and stays as it is.")
        else:
            path.write_bytes((resources.files("tok_assets") / "templates" / template).read_bytes())
            say(f"Wrote {path}.")
    settings = load_settings(settings_file)
    corpora = settings.resolve(settings.paths.corpora)
    corpora.mkdir(parents=True, exist_ok=True)
    say(f"Put each corpus, a folder or a file, into {short(corpora)}. Then run `tok-assets build`.")
