/* Reads an op's arguments and results. */
#include "observer.h"

enum { TENSOR_TAG = 1, CUDA = 1 };
/* What follows the header of any reference-counted object. */
enum { FIRST_MEMBER = 16 };

typedef struct {
    union {
        const char *object;
        struct {
            int8_t type, index;
        } device;
    };
    uint32_t tag;
} Value; /* c10::IValue */

typedef struct {
    int64_t storage_offset, numel;
    uint16_t dtype;
    int8_t device_type, device_index;
} Figures; /* Of a TensorImpl. */

#define AT(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

static void read_tensor(const char *tensor, Tensors *found) {
    const Layout *layout = &observer_layout;
    uint64_t keys = AT(uint64_t, tensor, layout->keys);
    if (keys & layout->wrapper_bits) {
        found->has_wrapper = true;
        return;
    }
    const Figures *figures = (const void *)(tensor + layout->numel - offsetof(Figures, numel));
    bool is_on_device = keys & layout->cuda_bit;
    if (is_on_device) found->devices |= 1ULL << (figures->device_index & CURRENT_DEVICE);
    const char *storage = AT(char *, tensor, FIRST_MEMBER);
    if (!(keys & layout->dense_bit) || !storage || figures->dtype >= 64) return;
    uint64_t item_size = layout->item_sizes[figures->dtype];
    uintptr_t data = AT(uintptr_t, storage, FIRST_MEMBER);
    uintptr_t *operand = is_on_device ? &found->operands.on_device : &found->operands.on_host;
    if (data && !*operand) *operand = data + figures->storage_offset * item_size;
    if (data && is_on_device) {
        found->bytes += figures->numel * item_size;
        found->dtypes |= 1ULL << figures->dtype;
    }
}

static void read_values(const Value *value, const Value *end, Tensors *found, bool reads_lists) {
    for (; value < end; value++) {
        if (value->tag == TENSOR_TAG) {
            read_tensor(value->object, found);
        } else if (value->tag == observer_layout.list_tag && reads_lists) {
            Value *const *members = &AT(Value *, value->object, FIRST_MEMBER);
            read_values(members[0], members[1], found, false);
        } else if (value->tag == observer_layout.device_tag && value->device.type == CUDA) {
            found->named_devices |= 1ULL << (value->device.index & CURRENT_DEVICE);
        }
    }
}

/* TorchScript passes its whole stack, of which the op's own values are the last. */
static void read_last(const Value *first, size_t given, size_t own, Tensors *found) {
    if (given) read_values(first + (given > own ? given - own : 0), first + given, found, true);
}

void read_inputs(const void *record, Tensors *found) {
    uint64_t at = observer_layout.inputs;
    size_t own = observer_layout.input_count(record);
    read_last(AT(Value *, record, at), AT(size_t, record, at + 8), own, found);
}

void read_outputs(const void *record, Tensors *found) {
    Value *const *ends = &AT(Value *, record, observer_layout.outputs);
    read_last(ends[0], ends[1] - ends[0], observer_layout.output_count(record), found);
}

bool read_listed(PyObject *list, Tensors *found) {
    for (Py_ssize_t index = 0; index < PyList_Size(list); index++) {
        const char *tensor = PyLong_AsVoidPtr(PyList_GetItem(list, index));
        if (tensor) read_tensor(tensor, found);
    }
    return !PyErr_Occurred();
}
