/* Finds and changes the addresses by which loaded libraries call the functions of others. */
#include "module.h"

#include <link.h>
#include <sys/mman.h>

#if defined(__x86_64__)
#define IS_ADDRESS(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_ADDRESS(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#error "The forwarders rely on the calling conventions of x86-64 and of 64-bit Arm."
#endif

typedef struct {
    const char *path;
    uintptr_t base, dynamic, start, data, end;
} Library;

typedef struct {
    Library *items;
    size_t count, capacity;
} Libraries;

/* Runs under the loader's lock, so it touches no Python object. */
static int note_library(struct dl_phdr_info *info, size_t size, void *given) {
    Libraries *found = given;
    Library library = {info->dlpi_name, info->dlpi_addr, 0, UINTPTR_MAX};
    for (int index = 0; index < info->dlpi_phnum; index++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[index];
        uintptr_t start = library.base + header->p_vaddr;
        if (header->p_type == PT_DYNAMIC) library.dynamic = start;
        if (header->p_type != PT_LOAD) continue;
        if (start < library.start) library.start = start;
        /* Its variables are in the segment that takes more memory than it has in the file. */
        if (header->p_memsz > header->p_filesz) {
            library.data = start, library.end = start + header->p_memsz;
        }
    }
    if (library.dynamic && found->count++ < found->capacity) found->items[found->count - 1] = library;
    return 0;
}

PyObject *list_libraries(PyObject *self, PyObject *unused) {
    Libraries found = {NULL, 512};
    do {
        free(found.items);
        found = (Libraries){malloc(2 * found.count * sizeof(Library)), 0, 2 * found.count};
        if (!found.items) return PyErr_NoMemory();
        dl_iterate_phdr(note_library, &found);
    } while (found.count > found.capacity);
    PyObject *list = PyList_New(found.count);
    for (size_t index = 0; list && index < found.count; index++) {
        Library *each = &found.items[index];
        PyObject *path = PyUnicode_DecodeFSDefault(each->path);
        PyObject *row = Py_BuildValue("Nkkkkk", path, each->base, each->dynamic, each->start,
                                      each->data, each->end);
        if (!row || PyList_SetItem(list, index, row)) Py_CLEAR(list);
    }
    free(found.items);
    return list;
}

static int has_prefix(const char *name, PyObject *prefixes) {
    for (Py_ssize_t index = 0; index < PyTuple_Size(prefixes); index++) {
        const char *prefix = PyBytes_AsString(PyTuple_GetItem(prefixes, index));
        if (prefix && !strncmp(name, prefix, strlen(prefix))) return 1;
    }
    return 0;
}

PyObject *list_imports(PyObject *self, PyObject *args) {
    uintptr_t base, address, values[DT_NUM] = {0};
    PyObject *prefixes;
    if (!PyArg_ParseTuple(args, "kkO!", &base, &address, &PyTuple_Type, &prefixes)) return NULL;
    for (const ElfW(Dyn) *entry = (void *)address; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag >= 0 && entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
    }
    /* glibc has made these absolute, except in the kernel's own library. */
    uintptr_t shift = values[DT_SYMTAB] < base ? base : 0;
    const ElfW(Sym) *symbols = (void *)(shift + values[DT_SYMTAB]);
    const int tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    PyObject *list = PyList_New(0);
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = (void *)(shift + values[tables[table][0]]);
        for (size_t left = values[tables[table][1]] / sizeof *entry; list && left; left--, entry++) {
            if (!IS_ADDRESS(ELF64_R_TYPE(entry->r_info))) continue;
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
            const char *name = (char *)shift + values[DT_STRTAB] + symbol->st_name;
            if (symbol->st_shndx != SHN_UNDEF || !has_prefix(name, prefixes)) continue;
            PyObject *row = Py_BuildValue("Nk", PyUnicode_DecodeFSDefault(name), base + entry->r_offset);
            if (!row || PyList_Append(list, row)) Py_CLEAR(list);
            Py_XDECREF(row);
        }
    }
    return list;
}

PyObject *find_word(PyObject *self, PyObject *args) {
    uintptr_t start, end, word;
    if (!PyArg_ParseTuple(args, "kkk", &start, &end, &word)) return NULL;
    for (start = (start + 7) & -8; start + 8 <= end; start += 8) {
        if (*(uintptr_t *)start == word) return PyLong_FromUnsignedLong(start);
    }
    Py_RETURN_NONE;
}

/* The page stays writable: others on it may still be filled in by the loader. */
PyObject *write_word(PyObject *self, PyObject *args) {
    uintptr_t place, word, page = sysconf(_SC_PAGESIZE);
    if (!PyArg_ParseTuple(args, "kk", &place, &word)) return NULL;
    if (mprotect((void *)(place & -page), page, PROT_READ | PROT_WRITE)) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    __atomic_store_n((uintptr_t *)place, word, __ATOMIC_RELEASE);
    Py_RETURN_NONE;
}
