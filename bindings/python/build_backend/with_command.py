"""Maturin's build backend, with the native ``fencepost`` command added to the wheel.

Maturin builds a module or a program, but not both. A console script would start slower, and would
pass Python's changes to signals and to the locale on to the commands that it runs.
"""

import argparse
import functools
import json
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import maturin

Settings = Mapping[str, Any] | None


def _with_data_folder(hook: Callable[..., str], *, command: bool) -> Callable[..., str]:
    @functools.wraps(hook)
    def run(
        directory: str, config_settings: Settings = None, *rest: Any, **named: Any
    ) -> str:
        data = Path(maturin.get_config()["data"])
        (data / "scripts").mkdir(parents=True, exist_ok=True)
        try:
            if command:
                shutil.copy(_build_command(config_settings), data / "scripts")
            return hook(directory, config_settings, *rest, **named)
        finally:
            shutil.rmtree(data)

    return run


def _build_command(settings: Settings) -> str:
    """Builds it for the profile and the target that maturin was given, and returns its path."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    chosen, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    cargo = ["cargo", "build", "--bin", "fencepost", "--profile", chosen.profile]
    # Both packages, so that dependencies get the features that maturin's build gives them.
    cargo += ["--package", "fencepost-cli", "--package", "fencepost-python"]
    cargo += ["--target", chosen.target] if chosen.target else []
    cargo += ["--message-format", "json-render-diagnostics"]
    lines = subprocess.run(
        cargo, stdout=subprocess.PIPE, check=True
    ).stdout.splitlines()
    programs = (json.loads(line).get("executable") for line in lines)
    return str(next(filter(None, programs)))


build_wheel = _with_data_folder(maturin.build_wheel, command=True)
build_editable = _with_data_folder(maturin.build_editable, command=True)
build_sdist = _with_data_folder(maturin.build_sdist, command=False)
prepare_metadata_for_build_wheel = _with_data_folder(
    maturin.prepare_metadata_for_build_wheel, command=False
)
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
