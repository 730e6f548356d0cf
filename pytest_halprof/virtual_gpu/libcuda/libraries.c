/* cuBLAS, cuSOLVER, cuFFT and the rest have thousands of functions, most of which need only do
 * nothing. So we do not define them, but change the addresses that their callers have for them. */
#include "runtime.h"

#include <fnmatch.h>
#include <link.h>
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#define IS_ADDRESS(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_ADDRESS(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

API void virtual_gpu_replace_libraries(void);

static _Thread_local void *stream;

static int nothing(void) { return SUCCESS; }

static int set_stream(void *handle, void *given) {
    stream = given;
    /* An extension that was loaded since is about to make its call. */
    if (!this_thread.open_ops) virtual_gpu_replace_libraries();
    return SUCCESS;
}

static int work(void) {
    if (this_thread.open_ops) return launch(NULL, stream);
    return refuse("a call of cuBLAS, cuSOLVER or cuFFT from compiled code");
}

static int no_cudnn(void) { return refuse("a direct call of cuDNN"); }
static int no_cusparse(void) { return refuse("cuSPARSE, which sparse tensors need"); }
static int no_nccl(void) { return refuse("NCCL"); }

/* Every argument of these is an integer or an address, and one or two are for results. */
#define ARGUMENTS \
    void *_0, void *_1, void *_2, void *_3, void *_4, void *_5, void *_6, void *_7, void *_8, \
    void *_9, void *_10, void *_11, void *_12, void *_13, void *_14, void *_15, void *_16,    \
    void *_17, void *_18
#define GIVES(name, statements) \
    static int name(ARGUMENTS) { return statements, SUCCESS; }
#define GIVES_INT(at) GIVES(int_at_##at, *(int *)_##at = 0)
#define GIVES_SIZES(at, next) GIVES(sizes_at_##at, (*(size_t *)_##at = *(size_t *)_##next = 0))

GIVES_INT(1) GIVES_INT(3) GIVES_INT(4) GIVES_INT(5) GIVES_INT(7) GIVES_INT(11) GIVES_INT(12)
GIVES_INT(16) GIVES_SIZES(8, 9) GIVES_SIZES(10, 11) GIVES_SIZES(11, 12) GIVES_SIZES(17, 18)
GIVES(work_with_info_at_6, (*(int *)_6 = 0, work()))
GIVES(work_with_info_at_9, (*(int *)_9 = 0, work()))
GIVES(make_plan, *(size_t *)_12 = 0)
GIVES(find_algorithm, (memset(_8, 0, 96), *(int *)_9 = 1))

/* The first match counts. NULL leaves the real function, which needs no device. */
static const struct {
    const char *pattern;
    void *function;
} REPLACEMENTS[] = {
    {"cusparseGetErrorString", cudaGetErrorString},
    {"*@(Version|String|Name|Property)", NULL},
    {"cudnn*", no_cudnn},
    {"nccl*", no_nccl},
    {"*SetStream*", set_stream},
    {"cublasGet@(Math|Pointer)Mode*", int_at_1},
    {"cublasLtMatmulAlgoGetHeuristic", find_algorithm},
    {"cublas?geqrfBatched", work_with_info_at_6},
    {"cublas?@(gels|getrs)Batched", work_with_info_at_9},
    {"cufftXtMakePlanMany", make_plan},
    {"cusolverDnXpotrf_bufferSize", sizes_at_8},
    {"cusolverDnXgeqrf_bufferSize", sizes_at_10},
    {"cusolverDnXsy@(evd|evBatched|trs)_bufferSize", sizes_at_11},
    {"cusolverDnXgeev_bufferSize", sizes_at_17},
    {"cusolverDn?gesvd_bufferSize", int_at_3},
    {"cusolverDn?sytrf_bufferSize", int_at_4},
    {"cusolverDn?@(getrf|potrf|geqrf)_bufferSize", int_at_5},
    {"cusolverDn?@(orgqr|ungqr|@(sy|he)ev@(d|j|jBatched))_bufferSize", int_at_7},
    {"cusolverDn?@(ormqr|unmqr|gesvdjBatched)_bufferSize", int_at_11},
    {"cusolverDn?gesvdj_bufferSize", int_at_12},
    {"cusolverDn?gesvdaStridedBatched_bufferSize", int_at_16},
    {"cusparse!(*@(Create|Destroy|Set|destroy)*)", no_cusparse},
    {"*@(Create|Destroy|Set|Get|Init|Check|bufferSize|Descr)*", nothing},
    {"*", work},
};

static void *replacement(const char *name) {
    if (name[0] != 'c' && name[0] != 'n') return NULL;
    if (fnmatch("@(cublas|cusolver|cufft|cusparse|cudnn|nccl)[A-Z]*", name, FNM_EXTMATCH)) return NULL;
    size_t row = 0;
    while (fnmatch(REPLACEMENTS[row].pattern, name, FNM_EXTMATCH)) row++;
    return REPLACEMENTS[row].function;
}

static int compare(const void *a, const void *b) { return (a > b) - (a < b); }

/* If it holds another address now, that is a hook which goes on to ours. */
static bool was_replaced(void **place) {
    static void *places;
    bool is_known = tfind(place, &places, compare);
    return tsearch(place, &places, compare), is_known;
}

static void replace_in(uintptr_t base, const ElfW(Dyn) *dynamic) {
    uintptr_t values[DT_NUM] = {0}, page = sysconf(_SC_PAGESIZE);
    for (; dynamic->d_tag != DT_NULL; dynamic++) {
        if (dynamic->d_tag >= 0 && dynamic->d_tag < DT_NUM) values[dynamic->d_tag] = dynamic->d_un.d_val;
    }
    /* The loader has made these absolute, except in the kernel's own library. */
    if (values[DT_SYMTAB] < base) return;
    const ElfW(Sym) *symbols = (void *)values[DT_SYMTAB];
    const int tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = (void *)values[tables[table][0]];
        for (size_t left = values[tables[table][1]] / sizeof *entry; left; left--, entry++) {
            if (!IS_ADDRESS(ELF64_R_TYPE(entry->r_info))) continue;
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
            if (symbol->st_shndx != SHN_UNDEF) continue;
            void *ours = replacement((char *)values[DT_STRTAB] + symbol->st_name);
            void **place = (void **)(base + entry->r_offset);
            if (!ours || *place == ours || was_replaced(place)) continue;
            if (!mprotect((void *)((uintptr_t)place & -page), page, PROT_READ | PROT_WRITE)) *place = ours;
        }
    }
}

static int visit(struct dl_phdr_info *library, size_t size, void *seen) {
    static unsigned long long loads;
    if (!*(bool *)seen && library->dlpi_adds == loads) return 1;
    *(bool *)seen = true, loads = library->dlpi_adds;
    for (int index = 0; index < library->dlpi_phnum; index++) {
        const ElfW(Phdr) *header = &library->dlpi_phdr[index];
        if (header->p_type != PT_DYNAMIC) continue;
        replace_in(library->dlpi_addr, (void *)(library->dlpi_addr + header->p_vaddr));
    }
    return 0;
}

API void virtual_gpu_replace_libraries(void) { dl_iterate_phdr(visit, &(bool){false}); }
