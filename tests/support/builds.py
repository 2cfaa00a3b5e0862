"""Builds beside the main one, with another compiler or with sanitizers."""

import fcntl
import os
import subprocess

from support.lab import BUILD, ROOT

# {name: (C compiler, C++ compiler, flags, sanitizers)}.
BUILDS = {
    "gcc": ("gcc", "g++", "-O3", ""),
    "clang": ("clang", "clang++", "-O3", ""),
    "asan": ("clang", "clang++", "-O0 -gline-tables-only -fsanitize=undefined", "address"),
    "tsan": ("clang", "clang++", "-O0 -gline-tables-only", "thread"),
}
SANITIZER_OPTIONS = {
    "LSAN_OPTIONS": f"suppressions={ROOT}/tests/cluster/runtime/leaks.supp:print_suppressions=0",
    "TSAN_OPTIONS": "ignore_noninstrumented_modules=1:halt_on_error=1",
}


def build(name, *targets):
    """Builds just those targets, and returns the build folder."""
    if name == "gcc" and is_gcc_release(BUILD):
        return BUILD
    c, cxx, flags, sanitizers = BUILDS[name]
    folder = BUILD / f"with-{name}"
    settings = {
        "CMAKE_C_COMPILER": c,
        "CMAKE_CXX_COMPILER": cxx,
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": flags,
        "BERTH_SANITIZE": sanitizers,
        "BERTH_WERROR": "ON",
        "BERTH_LAB": "OFF",
    }
    definitions = [f"-D{key}={value}" for key, value in settings.items()]
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:  # Tests on other workers use the same folder.
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", folder, *definitions], check=True)
        subprocess.run(["ninja", "-C", folder, f"-j{os.cpu_count()}", *targets], check=True)
    return folder


def is_gcc_release(folder):
    facts = next(folder.glob("CMakeFiles/*/CMakeCXXCompiler.cmake")).read_text()
    release = "CMAKE_BUILD_TYPE:STRING=Release" in (folder / "CMakeCache.txt").read_text()
    return release and 'CMAKE_CXX_COMPILER_ID "GNU"' in facts
