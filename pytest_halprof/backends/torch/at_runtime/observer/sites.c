/* Counts an op without Python, where the same op has been reported from the same frames before. */
#include "observer.h"

/* Every supported Python exports these, though they are not in the stable ABI. */
PyFrameObject *PyFrame_GetBack(PyFrameObject *);
int PyFrame_GetLasti(PyFrameObject *);

typedef struct {
    uint64_t key;
    long number, runs, launches, op_bytes;
} Site;

/* A hash table that is at most half full. The GIL guards it. */
static Site *sites;
static size_t site_count, capacity;
static PyObject *context;

static uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

uint64_t site_key(long op, const Tensors *tensors) {
    PyObject *funcs = PyList_GetItem(context, 0), *base = PyList_GetItem(context, 1);
    uint64_t key = mixed(mixed(mixed(mixed(1, op), tensors->devices), tensors->dtypes), (uintptr_t)funcs);
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    while (frame && (PyObject *)frame != base) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame), *inner = (PyObject *)frame;
        key = mixed(mixed(key, (uintptr_t)code), PyFrame_GetLasti(frame));
        frame = PyFrame_GetBack(frame);
        Py_DECREF(code);
        Py_DECREF(inner);
    }
    Py_XDECREF((PyObject *)frame);
    return key ?: 1;
}

static Site *place_of(uint64_t key) {
    size_t index = key & (capacity - 1);
    while (sites[index].key && sites[index].key != key) index = (index + 1) & (capacity - 1);
    return &sites[index];
}

long repeat_site(uint64_t key, long launches, long op_bytes) {
    Site *site = capacity ? place_of(key) : NULL;
    if (!site || !site->key) return -1;
    site->runs++, site->launches += launches, site->op_bytes += op_bytes;
    return site->number;
}

void remember_site(uint64_t key, long number) {
    if (2 * site_count >= capacity) {
        Site *old = sites, *larger = calloc(capacity ? 2 * capacity : 256, sizeof *larger);
        if (!larger) return;
        size_t old_capacity = capacity;
        sites = larger, capacity = capacity ? 2 * capacity : 256;
        for (size_t index = 0; index < old_capacity; index++) {
            if (old[index].key) *place_of(old[index].key) = old[index];
        }
        free(old);
    }
    Site *site = place_of(key);
    if (!site->key) *site = (Site){key, number}, site_count++;
}

PyObject *take_repeats(PyObject *self, PyObject *unused) {
    PyObject *list = PyList_New(0);
    for (size_t index = 0; list && index < capacity; index++) {
        Site site = sites[index];
        if (!site.runs) continue;
        sites[index] = (Site){site.key, site.number};
        PyObject *row = Py_BuildValue("llll", site.number, site.runs, site.launches, site.op_bytes);
        if (!row || PyList_Append(list, row)) Py_CLEAR(list);
        Py_XDECREF(row);
    }
    return list;
}

void forget_sites(PyObject *new_context) {
    PyObject *old = context;
    free(sites);
    sites = NULL, site_count = capacity = 0, context = Py_NewRef(new_context);
    Py_XDECREF(old);
}
