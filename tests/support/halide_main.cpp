// Runs the pipeline as many times as its argument says, among output of its own.
#include <cstdio>
#include <cstdlib>

#include "HalideBuffer.h"
#include "chain.h"

extern "C" void halide_profiler_reset() __attribute__((weak));

int main(int argc, char **argv) {
    Halide::Runtime::Buffer<float> input(256, 256), output(256, 256);
    input.fill(1);
    for (int run = -1; run < atoi(argv[1]); run++) {
        input.set_host_dirty();
        if (chain(input, output) || output.copy_to_host())
            return 1;
        if (run < 0 && halide_profiler_reset)
            halide_profiler_reset();  // The first run compiled the kernels.
    }
    printf("result: %.0f\n", output(0, 0));
    fflush(stdout);
}
