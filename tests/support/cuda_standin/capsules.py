"""Points the C functions that `cupy_backends` exports at Python methods."""

import ctypes
import re
import sysconfig

from .compiler import build

_INTEGERS = {"int", "unsigned int", "size_t", "intptr_t", "uintmax_t"}
_ENUMS = re.compile(r"cudaMemcpyKind|CUdevice|__pyx_t_\w+_(MemoryKind|Device)\b")
_NEED_NO_DEVICE = {"check_status", "get_build_version", "_getCUDAMajorVersion"}
_PRELUDE = """
#include <Python.h>
static PyObject *methods;
void bind(PyObject *list) { Py_INCREF(list); methods = list; }
"""
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def replace(implementations):
    """Each module's functions become the methods of the same name, or raise if there is none."""
    definitions, methods, capsules = [], [], []
    for module, implementation in implementations.items():
        for name, capsule in module.__pyx_capi__.items():
            definition = _forwarder(len(methods), _name_of(capsule).decode())
            if definition and name not in _NEED_NO_DEVICE:
                method = getattr(implementation, name, None) or _unimplemented(name)
                setattr(module, name, method)
                definitions.append(definition)
                methods.append(method)
                capsules.append(capsule)
    source = _PRELUDE + "\n".join(definitions)
    library = ctypes.PyDLL(build(source, "c", [f"-I{sysconfig.get_path('include')}"]))
    library.bind(ctypes.py_object(methods))
    for index, capsule in enumerate(capsules):
        _set_pointer(capsule, library[f"forward_{index}"])


def _unimplemented(name):
    def method(*_):
        raise NotImplementedError(f"the CUDA stand-in has no {name}")

    return method


def _forwarder(index, signature):
    """C code with this signature that calls `methods[index]`, or None for types we cannot pass."""
    signature = _ENUMS.sub("int", signature)
    returned, is_function, parameters = signature.removesuffix(")").partition("(")
    returned = "PyObject *" if "*" in returned else returned.strip()
    declared, letters, values = [], "", []
    for position, kind in enumerate(p for p in parameters.split(", ") if p != "void"):
        variable = f"argument_{position}"
        if "__pyx_skip_dispatch" in kind or "__pyx_optional_args" in kind:
            kind = "void *" if "*" in kind else "int"
        elif kind == "PyObject *" or kind in _INTEGERS:
            letters += "L" if kind in _INTEGERS else "O"
            values.append(f"(long long){variable}" if kind in _INTEGERS else variable)
        else:
            return None
        declared.append(f"{kind} {variable}")
    if not is_function or returned not in {"PyObject *", "float", *_INTEGERS}:
        return None
    ending = "return result;"
    if returned != "PyObject *":
        convert = "PyFloat_AsDouble" if returned == "float" else "PyLong_AsLongLong"
        on_error = -1 if returned == "int" else 0
        ending = f"{returned} value = result ? {convert}(result) : {on_error};"
        ending += " Py_XDECREF(result); return value;"
    arguments = ", ".join((f"PyList_GetItem(methods, {index})", f'"({letters})"', *values))
    return (
        f"{returned} forward_{index}({', '.join(declared) or 'void'}) {{"
        f" PyObject *result = PyObject_CallFunction({arguments}); {ending} }}"
    )
