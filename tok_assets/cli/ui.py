"""`tok-assets ui`"""

import os
import signal
import socket
import sys
from argparse import Namespace

from tok_assets.cli.terminal import say
from tok_assets.defs.home import dagster_home
from tok_assets.defs.wiring import dagster_definitions
from tok_assets.errors import UserError
from tok_assets.settings import CONFIG_VARIABLE, find_settings_file, load_settings

HOST = "127.0.0.1"


def run(arguments: Namespace) -> None:
    settings = load_settings(arguments.config)
    try:
        socket.create_server((HOST, arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {arguments.port} cannot be used ({error}). Pass another with --port.") from None
    dagster_definitions(arguments.config)  # A bad schedule is a message here, and a traceback in the server.
    os.environ["DAGSTER_HOME"] = str(dagster_home(settings))
    if file := find_settings_file(arguments.config):
        os.environ[CONFIG_VARIABLE] = str(file)
    os.chdir(settings.root)
    code = ["-w", "workspace.yaml"] if os.path.exists("workspace.yaml") else ["-m", "tok_assets.definitions"]
    say(f"The UI will be at http://{HOST}:{arguments.port}. Ctrl-C stops it.")
    # A background job inherits "ignore", and Dagster treats SIGTERM as it finds SIGINT: nothing would stop it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = [sys.executable, "-m", "tok_assets.defs.server", *code, "-h", HOST, "-p", str(arguments.port)]
    os.execv(sys.executable, [*server, "--log-level", "warning", "--code-server-log-level", "warning"])
