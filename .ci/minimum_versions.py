"""Prints the lower bounds in pyproject.toml, as pins for pip.

    python .ci/minimum_versions.py [EXTRA...]

The pins cover Python, the build requirements, the dependencies and the given extras.
"""

import sys
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.version import Version


def collect_minimum_versions(requirements: list[str]) -> dict[str, Version]:
    """Map each package to its highest lower bound."""
    minimums: dict[str, Version] = {}
    for requirement in map(Requirement, requirements):
        for specifier in requirement.specifier:
            if specifier.operator == ">=":
                version = Version(specifier.version)
                minimums[requirement.name] = max(version, minimums.get(requirement.name, version))
    return minimums


def main() -> None:
    pyproject = tomli.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    project = pyproject["project"]
    requirements = [
        "python" + project["requires-python"],
        *pyproject["build-system"]["requires"],
        *project["dependencies"],
        *(line for extra in sys.argv[1:] for line in project["optional-dependencies"][extra]),
    ]
    for name, version in collect_minimum_versions(requirements).items():
        print(f"{name}=={version}")


if __name__ == "__main__":
    main()
