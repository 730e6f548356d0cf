"""Reads CUDA source, and makes the few changes to it that macros cannot."""

import re

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ALIGNMENT = r"(?:__align__|alignas)\((?:[^()]|\([^()]*\))*\)"
_DYNAMIC_SHARED = re.compile(
    rf"(?:extern\s+(?:{_ALIGNMENT}\s*)?__shared__|__shared__\s+extern)\s+(?:{_ALIGNMENT}\s*)?"
    r"([^;]+?)\s*\b(\w+)\s*\[\s*\]((?:\s*\[[^\]]*\])*)"
)
_CHANGES = {
    _DYNAMIC_SHARED: r"auto *\2 = (\1 (*)\3)virtual_gpu::dynamic_shared",
    re.compile(r"\bstatic\s+__shared__|__shared__\s+static\b"): "__shared__",
    re.compile(r"__shared__\s+alignas\b"): "__shared__ __align__",
    # NVRTC has no <stdint.h>, so kernels declare these themselves.
    re.compile(r"\btypedef[\w \t]+\b(?:u?int\d+|size|ptrdiff)_t\s*;"): "",
}
_VARIABLE = re.compile(r"\b(?:__device__|__constant__|__managed__|static)\b[^;(){=]*[;{=]")
_NO_STATE = re.compile(r"\b(?:constexpr|operator|__shared__)\b|\bconst\b[^*]*$")
_PLAIN_KERNEL = re.compile(r"(>\s*)?__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)\s*\(")
_LIBRARY_HEADER = re.compile(r"#\s*include\s*[<\"](?:cupy|cuda|cub|thrust)/")


def for_the_host(source: str, architecture: int) -> str:
    for pattern, replacement in _CHANGES.items():
        source = pattern.sub(replacement, source)
    macros = {"__CUDA_ARCH__": architecture, "__CUDACC__": 1}
    if _LIBRARY_HEADER.search(source):  # Those headers would turn to PTX if they saw the macros.
        source = re.sub(rf"\b({'|'.join(macros)})\b", r"OWN\1", source)
        macros = {f"OWN{name}": value for name, value in macros.items()}
    definitions = (f"#define {name} {value}" for name, value in macros.items())
    return "\n".join((*definitions, '#line 1 "kernel"', source))


def may_have_variables(source: str) -> bool:
    """Such as outlast a launch. In doubt, it has."""
    code = re.sub(_ALIGNMENT, "", _COMMENT.sub("", source))
    return any(not _NO_STATE.search(declaration) for declaration in _VARIABLE.findall(code))


def plain_kernels(source: str) -> list[str]:
    """Not templates, nor those that a macro declares."""
    found = _PLAIN_KERNEL.findall(_COMMENT.sub("", source))
    return [name for is_template, name in found if not is_template]


def may_need_lockstep(source: str) -> bool:
    """Whether a function seems to expect the threads of a warp to take each step together."""
    code = _COMMENT.sub("", source)
    functions = re.split(r"\b__(?:global|device)__\b", code)[1:]
    is_unguarded = (re.search(r"\bvolatile\b", f) and "__syncwarp" not in f for f in functions)
    return "__shared__" in code and any(is_unguarded)
