"""Run by check-install, in a virtual environment that has nothing but the package."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

import fencepost

package, command = Path(fencepost.__file__).parent, Path(shutil.which("fencepost"))
assert package.is_relative_to(sys.prefix) and command.is_relative_to(sys.prefix)
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert fencepost.__version__ == importlib.metadata.version("fencepost")
assert command.read_bytes().startswith(b"\x7fELF"), "the command is not the native one"

run = [command, "--store", "sqlite:locks.db", "run", "-n", "cert", "--", "true"]
with fencepost.open("sqlite:locks.db").lock("cert") as grant:
    grant.enter("cert.pem").write(b"fresh")
    assert subprocess.run(run, capture_output=True, check=False).returncode == 75
assert Path("cert.pem").read_bytes() == b"fresh"
subprocess.run(run, check=True)
drill = [command, "--store", "sqlite:locks.db", "drill"]
subprocess.run(drill, check=True, stdout=subprocess.DEVNULL)
