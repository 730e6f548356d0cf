#include "module.h"

static PyMethodDef methods[] = {
    {"add_forwarder", add_forwarder, METH_VARARGS, NULL},
    {"substitute", substitute, METH_VARARGS, NULL},
    {"set_queries", set_queries, METH_VARARGS, NULL},
    {"set_listener", set_listener, METH_O, NULL},
    {"captures", count_captures, METH_NOARGS, NULL},
    {"start_timer", start_timer, METH_VARARGS, NULL},
    {"stop_timer", stop_timer, METH_O, NULL},
    {"timer_obstacle", timer_obstacle, METH_NOARGS, NULL},
    {"libraries", list_libraries, METH_NOARGS, NULL},
    {"imports", list_imports, METH_VARARGS, NULL},
    {"find_word", find_word, METH_VARARGS, NULL},
    {"write_word", write_word, METH_VARARGS, NULL},
    {NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
