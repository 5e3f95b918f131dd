"""The build's choice of CUDA targets, and its check of the driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from build_tools import toolkit
from build_tools.architectures import select_targets, split_architecture_list
from build_tools.driver import Driver, check_driver_version, check_gpu_support, query_driver

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="CUDA is built only on Linux")

# The output of `nvcc --list-gpu-code`.
NVCC_ARCHITECTURES = {
    (12, 0): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    (12, 9): [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121],
    (13, 0): [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121],
}
CONTAINER_PRESET = "5.2 6.0 6.1 7.0 7.5 8.0 8.6 9.0+PTX"

FAKE_DRIVER_SOURCE = """
int cuDriverGetVersion(int* version) { *version = 12020; return VERSION_STATUS; }
int cuInit(unsigned flags) { return INIT_STATUS; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int index) { *device = 10 + index; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const int capabilities[2][2] = {{7, 0}, {8, 6}};
  *value = capabilities[device - 10][attribute - 75];
  return 0;
}
"""


def get_targets(architecture_list: str, version: tuple[int, int]) -> list[str]:
    return select_targets(split_architecture_list(architecture_list), NVCC_ARCHITECTURES[version])


def compile_fake_driver(directory: Path, version_status: int = 0, init_status: int = 0) -> str:
    library = str(directory / "libcuda.so.1")
    defines = [f"-DVERSION_STATUS={version_status}", f"-DINIT_STATUS={init_status}"]
    command = ["cc", "-shared", "-fPIC", *defines, "-x", "c", "-", "-o", library]
    subprocess.run(command, input=FAKE_DRIVER_SOURCE, text=True, check=True)
    return library


@pytest.fixture
def fake_cuda_13(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Set CUDA_HOME to a toolkit whose nvcc only answers queries, and unset the other options."""
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    codes = " ".join(f"sm_{number}" for number in NVCC_ARCHITECTURES[13, 0])
    nvcc.write_text(
        '#!/bin/sh\ncase "$1" in\n'
        "--version) echo Cuda compilation tools, release 13.0, V13.0.88 ;;\n"
        f"--list-gpu-code) echo {codes} ;;\nesac\n"
    )
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("VAPGN_CUDA", raising=False)
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)


@pytest.mark.parametrize(
    ("version", "architecture_list", "expected"),
    [
        ((12, 0), "", "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 compute_90"),
        ((12, 9), " ", "sm_70 sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120"),
        ((13, 0), "", "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_110 sm_120 compute_120"),
        ((12, 0), "7.0", "sm_70"),
        ((12, 0), "8.0;8.6, 9.0a+PTX", "sm_80 sm_86 sm_90a compute_90a"),
        ((12, 0), "8.0 Ampere", "sm_80 sm_86 compute_86"),
        ((13, 0), "10.0f 12.0", "sm_100f sm_120"),
    ],
)
def test_supported_entries_select_targets_without_a_warning(
    version, architecture_list, expected, capsys
):
    assert get_targets(architecture_list, version) == expected.split()
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("version", "architecture_list", "skipped", "expected"),
    [
        ((12, 0), CONTAINER_PRESET, "5.2 6.0 6.1", "sm_70 sm_75 sm_80 sm_86 sm_90 compute_90"),
        ((13, 0), CONTAINER_PRESET, "5.2 6.0 6.1 7.0", "sm_75 sm_80 sm_86 sm_90 compute_90"),
        ((12, 0), "9.0 8.0 10.0 12.0+PTX", "10.0 12.0+PTX", "sm_90 sm_80 compute_90"),
        ((12, 0), "Kepler+Tesla;Pascal;8.0", "Kepler+Tesla Pascal", "sm_80"),
    ],
)
def test_unsupported_entries_are_skipped_with_a_warning(
    version, architecture_list, skipped, expected, capsys
):
    assert get_targets(architecture_list, version) == expected.split()
    assert f"TORCH_CUDA_ARCH_LIST has {skipped}, but" in capsys.readouterr().err


@pytest.mark.parametrize("architecture_list", ["5.2 6.1+PTX", "12.0", "sm_80"])
def test_a_list_with_no_supported_entry_is_an_error(architecture_list):
    with pytest.raises(SystemExit, match=r"builds for 7\.0 7\.2 7\.5 8\.0 8\.6 8\.7 8\.9 9\.0\."):
        get_targets(architecture_list, (12, 0))


def test_the_driver_must_support_the_major_version_of_the_toolkit():
    check_driver_version(Driver((12, 0), []), (12, 9))
    check_driver_version(Driver((13, 0), []), (12, 0))
    with pytest.raises(SystemExit, match=r"nvcc is CUDA 13\.0, but .* up to CUDA 12\.9"):
        check_driver_version(Driver((12, 9), []), (13, 0))


@pytest.mark.parametrize(
    ("toolkit_version", "driver"),
    [
        pytest.param((12, 9), Driver((12, 0), [70]), id="machine code"),
        pytest.param((12, 9), Driver((12, 8), [103]), id="machine code of an earlier minor"),
        pytest.param((12, 0), Driver((12, 8), [120]), id="PTX"),
        pytest.param((13, 0), Driver((13, 0), [61, 90]), id="one of two GPUs"),
        pytest.param((13, 0), Driver((13, 0), []), id="no visible GPU"),
    ],
)
def test_a_gpu_that_can_run_the_default_targets_is_accepted(toolkit_version, driver):
    check_gpu_support(driver, toolkit_version, get_targets("", toolkit_version))


@pytest.mark.parametrize(
    ("toolkit_version", "driver", "capability"),
    [
        pytest.param((13, 0), Driver((13, 0), [70, 70]), "7.0", id="V100 with CUDA 13"),
        pytest.param((12, 0), Driver((12, 2), [61]), "6.1", id="Pascal"),
        pytest.param((12, 9), Driver((12, 8), [130]), "13.0", id="PTX newer than the driver"),
    ],
)
def test_a_gpu_that_cannot_run_the_default_targets_is_an_error(toolkit_version, driver, capability):
    with pytest.raises(SystemExit, match=f"compute capability {capability}, but"):
        check_gpu_support(driver, toolkit_version, get_targets("", toolkit_version))


@needs_linux
@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        pytest.param({}, Driver((12, 2), [70, 86]), id="two GPUs"),
        pytest.param({"init_status": 100}, Driver((12, 2), []), id="no visible GPU"),
        pytest.param({"version_status": 34}, None, id="stub library"),
    ],
)
def test_query_driver_reads_the_library(tmp_path, statuses, expected):
    assert query_driver(compile_fake_driver(tmp_path, **statuses)) == expected


def test_query_driver_returns_none_without_a_library(tmp_path):
    assert query_driver(str(tmp_path / "libcuda.so.1")) is None


@needs_linux
@pytest.mark.usefixtures("fake_cuda_13")
@pytest.mark.parametrize(
    ("driver", "variables", "is_error"),
    [
        (None, {}, False),
        (Driver((12, 2), [80]), {}, True),
        (Driver((12, 2), [80]), {"TORCH_CUDA_ARCH_LIST": "8.0"}, True),
        (Driver((12, 2), [80]), {"VAPGN_CUDA": "1"}, False),
        (Driver((13, 0), [70]), {}, True),
        (Driver((13, 0), [70]), {"TORCH_CUDA_ARCH_LIST": "8.0"}, False),
        (Driver((13, 0), [70]), {"VAPGN_CUDA": "1"}, False),
    ],
)
def test_the_environment_selects_the_checks(monkeypatch, driver, variables, is_error):
    monkeypatch.setattr(toolkit, "query_driver", lambda: driver)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if is_error:
        with pytest.raises(SystemExit, match="could not run the CUDA build"):
            toolkit.configure_toolkit()
    else:
        assert "sm_80" in toolkit.configure_toolkit().targets


@needs_linux
@pytest.mark.usefixtures("fake_cuda_13")
def test_setup_fails_under_an_old_driver_and_names_each_fix(tmp_path):
    compile_fake_driver(tmp_path)
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    result = subprocess.run(
        [
            sys.executable,
            "setup.py",
            "build_ext",
            "--build-temp",
            tmp_path,
            "--build-lib",
            tmp_path,
        ],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"LD_LIBRARY_PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    for text in "supports up to CUDA 12.2", "CUDA_HOME", "VAPGN_CUDA=0", "VAPGN_CUDA=1":
        assert text in result.stderr
