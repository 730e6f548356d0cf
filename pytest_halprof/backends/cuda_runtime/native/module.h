#pragma once
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* forwarders.c */
PyObject *add_forwarder(PyObject *self, PyObject *args);
PyObject *substitute(PyObject *self, PyObject *args);
PyObject *set_queries(PyObject *self, PyObject *args);
PyObject *set_listener(PyObject *self, PyObject *address);
PyObject *count_captures(PyObject *self, PyObject *unused);

/* imports.c */
PyObject *list_libraries(PyObject *self, PyObject *unused);
PyObject *list_imports(PyObject *self, PyObject *args);
PyObject *find_word(PyObject *self, PyObject *args);
PyObject *write_word(PyObject *self, PyObject *args);
