import inspect
import os
import pathlib
import re
import sqlite3
import subprocess
import sys

import pytest

import fencepost

ROOT = pathlib.Path(__file__).parents[3]

# What the examples take from the reader's own program.
PRELUDE = """
import os, django.conf, psycopg.conninfo
DATABASE_URL = os.environ["DATABASE_URL"]
parts = psycopg.conninfo.conninfo_to_dict(DATABASE_URL)
settings = {"NAME" if key == "dbname" else key.upper(): value for key, value in parts.items()}
django.conf.settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **settings}}
)
def send_report(key): print("sent")
def renew(): return b"the certificate"
"""


@pytest.mark.parametrize(
    ("page", "output", "written"),
    [
        ("docs/guides/python.md", "sent", "old"),
        ("docs/guides/python-transactions.md", "", "django"),
    ],
)
def test_the_examples_run(page, output, written, database, cert):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    environment = os.environ | {"DATABASE_URL": database, "FENCEPOST_STORE": database}
    create = "CREATE TABLE certs (domain, cert)"
    sqlite3.connect("app.db").execute(create).connection.close()
    guard = "fencepost fence guard sqlite:app.db certs --lock cert:{domain}"
    subprocess.run(guard.split(), check=True)
    command = [sys.executable, "-c", PRELUDE + "\n".join(examples)]
    assert (
        subprocess.check_output(command, env=environment, text=True).strip() == output
    )
    assert cert() == written


def test_the_example_of_the_readme_runs():
    readme = (ROOT / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    subprocess.run([sys.executable, "-c", example], check=True)
    assert pathlib.Path("cert.pem").read_bytes() == b"fresh"
    assert [mark.lock for mark in fencepost.fence("cert.pem").marks()] == ["cert"]
    assert fencepost.open("sqlite:locks.db").list() == []


def test_all_that_is_public_has_a_docstring():
    for name in fencepost.__all__:
        item = getattr(fencepost, name)
        assert item.__doc__, name
        for member, value in inspect.getmembers(item, inspect.isfunction):
            assert member.startswith("_") or value.__doc__, (name, member)
