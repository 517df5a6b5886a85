"""Compile every Cython module in ttmrf/_core. TTMRF_BOUNDSCHECK=1 builds a checked copy."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("TTMRF_BOUNDSCHECK") == "1"

# No -march flag: the kernels marked in simd.pxd pick their instruction set at load time.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-Wno-psabi"]

extensions = [
    Extension(f"ttmrf._core.{source.stem}", [source.as_posix()], extra_compile_args=FLAGS)
    for source in sorted(Path("ttmrf/_core").glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
