"""The GPU bundle's check keeps working when the code that it runs changes."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from support.build_paths import ROOT


def list_omitted_modules():
    """Return the modules of the project's dependencies that tools/gpu-bundle does not install."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    script = (ROOT / "tools/gpu-bundle").read_text().replace("\\\n", " ")
    pip_arguments = re.search(r"pip install .*", script)[0].lower().split()
    omitted = {re.match(r"[\w-]+", text)[0].lower() for text in requirements} - {*pip_arguments}
    return [
        module
        for module, distributions in packages_distributions().items()
        if omitted & {name.lower() for name in distributions}
    ]


def test_commands_run_with_only_the_bundled_packages(tmp_path):
    omitted_modules = list_omitted_modules()
    assert "scipy" in omitted_modules
    program = f"""
import sys
sys.modules.update(dict.fromkeys({omitted_modules}))  # Importing these now fails.
from segaware.cli import main
assert main("demo --iterations 1 --out demo".split()) == 0
databases = "--data demo/train.lmdb --val demo/val.lmdb"
assert main(f"train small {{databases}} --out run --iterations 1".split()) == 0
assert main("bench tiny --no-pytorch --rounds 1".split()) == 0
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_check_selects_existing_tests():
    check = (ROOT / "tools/gpu_bundle/check.py").read_text()
    assert all((ROOT / path).exists() for path in re.findall(r'"(tests/[\w/.]+)"', check))
    sweep_test = re.search(r'SWEEP_TEST = "(\w+)"', check)[1]
    assert f"def {sweep_test}(" in (ROOT / "tests/layers/test_sweeps.py").read_text()
