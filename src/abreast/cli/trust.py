"""`abreast trust`."""

import argparse
from pathlib import Path

from abreast.cli import options, output
from abreast.cli.settings_file import FILE_NAME, distrust, read_settings, trust
from abreast.core.errors import InputError
from abreast.core.text import safe_line, safe_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=options.path, default=Path(), metavar="DIR", help="default: here")
    parser.add_argument("--revoke", action="store_true", help="stop trusting it")


def main(args: argparse.Namespace) -> None:
    given: Path = args.folder.absolute()
    path = given if given.name == FILE_NAME else given / FILE_NAME
    if args.revoke:
        distrust(path)
        output.say(safe_line(f"{path} is not trusted."))
        return
    if not path.is_file():
        raise InputError(f"There is no {path}. Name the folder that holds your {FILE_NAME}.")
    file = read_settings(path)
    trust(file)
    output.say(safe_text(file.data.decode("utf-8-sig")).strip() + "\n")
    output.say(safe_line(f"Trusted {path}, until it or a tools or MCP file that it names changes."))
