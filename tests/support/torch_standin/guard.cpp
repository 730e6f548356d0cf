// The parts of a device that PyTorch cannot take from Python: streams, waits and graphs.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#if __has_include(<ATen/core/GraphImplInterface.h>) // From PyTorch 2.12.
#include <ATen/core/GraphImplInterface.h>
#define HAS_GRAPHS
#endif

using namespace c10;

enum Request { WAIT, IS_CAPTURING, FOLLOW, BEGIN, END, REPLAY };
static int (*answer)(int request, long long stream, long long other);
static const Device device(DeviceType::PrivateUse1, 0);
static thread_local StreamId current = 0;
static StreamId newest = 0;

static int ask(Request request, StreamId stream, long long other = 0) {
    int result = answer(request, stream, other);
    TORCH_CHECK(result >= 0, "operation not permitted when stream is capturing");
    return result;
}

static Stream stream_of(StreamId id) { return Stream(Stream::UNSAFE, device, id); }

struct Guard : impl::NoOpDeviceGuardImpl<DeviceType::PrivateUse1> {
    Device getDevice() const override { return device; }
    Device exchangeDevice(Device) const override { return device; }
    Stream getStream(Device) const noexcept override { return stream_of(current); }
    Stream getDefaultStream(Device) const override { return stream_of(0); }
    Stream getNewStream(Device, int) const override { return stream_of(++newest); }
    Stream exchangeStream(Stream stream) const noexcept override {
        return stream_of(std::exchange(current, stream.id()));
    }
    // An event is just its stream, plus one so that it is not null.
    void record(void **event, const Stream &stream, DeviceIndex, EventFlag) const override {
        *event = reinterpret_cast<void *>(stream.id() + 1);
    }
    void block(void *event, const Stream &stream) const override {
        ask(FOLLOW, stream.id(), reinterpret_cast<StreamId>(event) - 1);
    }
#ifdef HAS_GRAPHS
    bool isStreamCapturing(const Stream &stream) const override {
        return ask(IS_CAPTURING, stream.id());
    }
#endif
    void synchronizeStream(const Stream &stream) const override { ask(WAIT, stream.id()); }
    void synchronizeDevice(DeviceIndex) const override { ask(WAIT, -1); }
};

#ifdef HAS_GRAPHS
struct Graph : at::GraphImplInterface {
    long long id = reinterpret_cast<long long>(this);
    explicit Graph(const at::GraphImplArgs &) {}
    void capture_begin(MempoolId_t, at::GraphCaptureMode) override { ask(BEGIN, current, id); }
    void capture_end() override { ask(END, current, id); }
    void replay() override { ask(REPLAY, current, id); }
    void instantiate() override {}
    void reset() override {}
    MempoolId_t pool() const override { return {0, 0}; }
    void enable_debug_mode() override {}
    void debug_dump(const std::string &) override {}
};
#endif

extern "C" void install(int (*callback)(int, long long, long long)) {
    answer = callback;
    impl::device_guard_impl_registry[size_t(device.type())].store(new Guard());
#ifdef HAS_GRAPHS
    at::GraphImplRegistry()->Register(DeviceTypeName(device.type(), false), [](auto arguments) {
        return std::unique_ptr<at::GraphImplInterface>(new Graph(arguments));
    });
#endif
}
