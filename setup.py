"""Builds vapgn_ops._C with ninja. The extension includes no torch header and links no libtorch.

docs/install.md lists the environment variables that configure the build.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).resolve().parent))  # an isolated build omits it

from build_tools.driver import format_version
from build_tools.toolkit import NVCC_REQUIREMENT, Toolkit, configure_toolkit, find_system_nvcc

SOURCE_DIRECTORY = Path(__file__).resolve().parent / "csrc"
WITH_CUDA = sys.platform == "linux" and os.environ.get("VAPGN_CUDA") != "0"

# Without contraction the only fused multiply-adds are the explicit ones, so every backend rounds
# identically.
COMMON_FLAGS = ["-std=c++17", "-O3", "-DNDEBUG", f"-I{SOURCE_DIRECTORY}"]
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
SIMD_FLAGS = ["-DVAPGN_SIMD", "-fno-math-errno", "-fno-trapping-math"]

# In ascending order: if two levels instantiate one standard template, the linker keeps the first.
SIMD_LEVELS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    SIMD_LEVELS["avx2"] = ["-mavx2", "-mfma"]
    SIMD_LEVELS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"]


def split_variable(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


def find_sources(pattern: str) -> list[Path]:
    """Match `pattern` at any depth in the subdirectories of csrc."""
    return sorted(SOURCE_DIRECTORY.glob(f"*/**/{pattern}"))


def create_nvcc_command(toolkit: Toolkit) -> list[str]:
    return [
        toolkit.nvcc,
        *COMMON_FLAGS,
        *(["-ccbin", split_variable("CXX")[-1]] if "CXX" in os.environ else []),
        *(f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in toolkit.targets),
        f"-Xcompiler={','.join(HOST_FLAGS)}",
        "-Xfatbin=-compress-all",  # not --compress-mode, which needs driver 550
        "-Wno-deprecated-gpu-targets",
        "--fmad=false",
        "--threads=2",
        "--expt-relaxed-constexpr",
        "-DVAPGN_BACKEND=cuda",
    ]


def list_compile_commands(
    cxx: list[str], toolkit: Toolkit | None
) -> list[tuple[str, Path, list[str]]]:
    """Return the backend, source and compile command of every object file, in link order."""
    import pybind11

    host = [*cxx, *COMMON_FLAGS, *HOST_FLAGS, *split_variable("CXXFLAGS")]
    binding = [*host, "-O2", f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    if toolkit:
        description = " ".join([format_version(toolkit.version), *toolkit.targets])
        binding.append(f'-DVAPGN_CUDA_BUILD="{description}"')
    backend_source, cpu_sources = SOURCE_DIRECTORY / "backend.cpp", find_sources("*_cpu.cpp")
    shared_sources = [source for source in find_sources("*.cpp") if source not in cpu_sources]

    commands = [("shared", SOURCE_DIRECTORY / "module.cpp", binding)]
    commands += [("shared", source, host) for source in shared_sources]
    for level, flags in SIMD_LEVELS.items():
        command = [*host, *SIMD_FLAGS, *flags, f"-DVAPGN_BACKEND={level}"]
        commands += [(level, source, command) for source in [backend_source, *cpu_sources]]
    if toolkit:
        commands.append(("cuda", backend_source, [*host, "-DVAPGN_BACKEND=cuda"]))
        command = create_nvcc_command(toolkit)
        commands += [("cuda", source, command) for source in find_sources("*.cu")]
    return commands


def list_link_flags(toolkit: Toolkit | None) -> list[str]:
    flags = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
    flags += split_variable("LDFLAGS")
    if toolkit:
        # A static runtime with hidden symbols cannot conflict with the one that torch loads.
        flags += [f"-L{directory}" for directory in toolkit.library_directories]
        flags += ["-lcudart_static", "-ldl", "-lrt", "-pthread", "-Wl,--exclude-libs,ALL"]
    return flags


def escape_path(path: Path) -> str:
    return re.sub(r"[$ :]", r"$\g<0>", str(path))


def escape_arguments(arguments: list[str]) -> str:
    return shlex.join(arguments).replace("$", "$$")


def generate_ninja_file(library: Path, toolkit: Toolkit | None) -> str:
    cxx = split_variable("CXX", "c++")
    lines = [
        "rule compile\n  command = $compiler -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d\n  deps = gcc\n  description = $out",
        "rule link\n  command = $linker $in -o $out $flags\n  description = $out",
    ]
    objects = []
    for backend, source, command in list_compile_commands(cxx, toolkit):
        output = escape_path(backend / source.relative_to(SOURCE_DIRECTORY).with_suffix(".o"))
        objects.append(output)
        lines.append(f"build {output}: compile {escape_path(source)}")
        lines.append(f"  compiler = {escape_arguments(command)}")
    lines.append(f"build {escape_path(library)}: link {' '.join(objects)}")
    lines.append(f"  linker = {escape_arguments(cxx)}")
    lines.append(f"  flags = {escape_arguments(list_link_flags(toolkit))}\n")
    return "\n".join(lines)


class BuildWithNinja(build_ext):
    def build_extension(self, extension: Extension) -> None:
        toolkit = configure_toolkit() if WITH_CUDA else None
        library = Path(self.get_ext_fullpath(extension.name)).resolve()
        build_directory = Path(self.build_temp)
        build_directory.mkdir(parents=True, exist_ok=True)
        (build_directory / "build.ninja").write_text(generate_ninja_file(library, toolkit))
        jobs = ["-j", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
        subprocess.run(["ninja", *jobs], cwd=build_directory, check=True)


setup(
    ext_modules=[Extension("vapgn_ops._C", sources=[])],
    cmdclass={"build_ext": BuildWithNinja},
    setup_requires=[NVCC_REQUIREMENT] if WITH_CUDA and not find_system_nvcc() else [],
)
