"""Install the last commit as a wheel, an sdist and a git URL on each Python, and train with each.

    python scripts/check_installs.py [PYTHON ...]

It needs git and uv. Each PYTHON is a version or a path that uv can find.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = "3.11", "3.12", "3.13"
MODEL = "tercet-out/model.tercet"
# What fails, with the command that installs it, where an extra is missing.
NEEDS = {
    "serve": ["tercet", "serve", MODEL, "--port", "0"],
    "onnx": ["tercet", "export", MODEL, "--onnx", "model.onnx"],
    "cluster": ["tercet", "train", "penguins.csv", "--target=sex", "--out=x", "--cluster=local:1"],
    "deep": ["python", "-c", "from tercet.deep import ImageClassifier"],
    "rl": ["python", "-c", "from tercet.reinforcement import Sarsa; Sarsa().fit('Taxi-v4', 1)"],
}


def run(*command, must_pass=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if must_pass and done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def check_contents(clone, wheel, sdist):
    """The wheel holds exactly the committed package, and the sdist only committed files."""
    committed = set(run("git", "ls-files", cwd=clone).stdout.splitlines())
    package = {name.removeprefix("src/") for name in committed if name.startswith("src/")}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name}
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()}
    if wrong := (in_wheel ^ (package | {"tercet/py.typed"})) | (
        in_sdist - committed - {"PKG-INFO"}
    ):
        sys.exit(f"These are missing from the wheel, or do not belong: {sorted(wrong)}")


def check_install(python, source, folder, is_thorough):
    """Install into a new environment and train. The thorough check uses pip and every learner."""
    folder.mkdir()
    (folder / "penguins.csv").write_bytes((ROOT / "examples" / "penguins.csv").read_bytes())
    programs = folder / "venv" / "bin"
    run("uv", "venv", "--python", python, *["--seed"] * is_thorough, programs.parent)
    if is_thorough:
        run(programs / "python", "-m", "pip", "install", "--no-compile", source)
    else:
        run("uv", "pip", "install", "--python", programs / "python", source)

    def use(program, *arguments, must_pass=True):
        environment = os.environ | {"TERCET_CACHE_DIR": str(folder.parent / "kernels")}
        environment.pop("PYTHONPATH", None)
        return run(programs / program, *arguments, must_pass=must_pass, cwd=folder, env=environment)

    models = [] if is_thorough else ["--models", "linear"]
    use("tercet", "train", "penguins.csv", "--target", "sex", *models)
    if len(use("tercet", "predict", MODEL, "penguins.csv").stdout.splitlines()) != 1 + 344:
        sys.exit("predict did not answer for every penguin.")
    for extra, command in NEEDS.items() if is_thorough else ():
        if f'pip install ".[{extra}]"' not in (said := use(*command, must_pass=False).stderr):
            sys.exit(f"Without the extra {extra}, the message does not name it:\n{said}")


def main(pythons):
    with tempfile.TemporaryDirectory() as name:
        clone, built = Path(name) / "clone", Path(name) / "built"
        run("git", "clone", ROOT, clone)
        run("uv", "build", "--python", sys.executable, "--out-dir", built, clone)
        (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")
        check_contents(clone, wheel, sdist)
        for archive in wheel, sdist:
            print(f"{archive.name}: {archive.stat().st_size / 1e6:.2f} MB", flush=True)
        sources = {"wheel": wheel, "sdist": sdist, "git URL": f"git+{clone.as_uri()}"}
        for number, python in enumerate(pythons):
            for kind, source in sources.items():
                is_thorough = number == len(pythons) - 1 and kind == "wheel"
                check_install(python, source, Path(name) / f"{number} {kind}", is_thorough)
                print(f"Python {python}: the {kind} installs, trains and predicts.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or PYTHONS)
