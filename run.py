"""Sets up a private environment in .venv, then runs the example or the checks.

python run.py example [options]    train the example network and plot it
python run.py test [options]       ruff, mypy and pytest
python run.py bench NAME [options] a benchmark, such as `models` or `seed`
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# Other people's packages are many, and are pinned, so they are kept apart.
OF_PACKAGES = sys.argv[1:3] == ["bench", "packages"]
ENVIRONMENT = ROOT / (".venv/packages" if OF_PACKAGES else ".venv")
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"example": "plot", "test": "test", "bench": "bench"}


def python(*arguments):
    status = subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode
    if status:
        sys.exit(status)


def main(job=None, *options):
    if job not in EXTRAS or (job == "bench" and not options):
        sys.exit(__doc__)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    # Most modules are never imported, and the rest are compiled when they are.
    install = ("-m", "pip", "install", "--quiet", "--no-compile")
    if OF_PACKAGES:
        pinned = f"benchmarks/package_programs/requirements{'_all' * ('--all' in options)}.txt"
        python(*install, "--no-deps", "--requirement", pinned)
    python(*install, "--editable", "." if OF_PACKAGES else f".[{EXTRAS[job]}]")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every import is compiled every time
    if job == "example":
        python("examples/smnn.py", *options)
    elif job == "bench":
        python("-m", f"benchmarks.{options[0]}", *options[1:])
    else:
        python("-m", "ruff", "check", ".")
        python("-m", "ruff", "format", "--check", ".")
        python("-m", "mypy")
        python("-m", "pytest", "--quiet", "--numprocesses=auto", *options)


if __name__ == "__main__":
    main(*sys.argv[1:])
