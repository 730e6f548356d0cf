#pragma once
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

/* timer.c */
Timer *timer_start(uintptr_t stream, bool holds); /* NULL if it cannot. */
void timer_stop(Timer *timer);
int64_t timer_read(Timer *timer); /* Waits for the work, and ends the use of the timer. */
PyObject *start_timer(PyObject *self, PyObject *args);
PyObject *stop_timer(PyObject *self, PyObject *address);
PyObject *timer_obstacle(PyObject *self, PyObject *unused);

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
