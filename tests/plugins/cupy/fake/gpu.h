// Enough of CUDA to run the row kernels on a CPU. Each thread of a block is a coroutine, which
// runs until it meets a barrier or a shuffle.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
static float half_to_float(unsigned short bits) { return same_bits<_Float16>(bits); }
static unsigned short float_to_half(float v) { return same_bits<unsigned short>((_Float16)v); }

static struct { unsigned x; } threadIdx, blockIdx;
static ucontext_t scheduler, threads[1024];
static char stacks[1024][1 << 14];
static unsigned shuffles[1024], running;

static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

template <class T> static T __shfl_xor_sync(unsigned, T value, int step) {
    static T offered[2][1024];  // a thread that runs ahead writes to the other half
    T *turn = offered[shuffles[threadIdx.x]++ % 2];
    turn[threadIdx.x] = value;
    __syncthreads();
    return step < 32 ? turn[threadIdx.x ^ step] : NAN;  // a shuffle cannot leave its warp
}

static void run_block(unsigned size, void (*thread)()) {
    for (unsigned i = 0; i < size; i++) {
        getcontext(&threads[i]);
        threads[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        threads[i].uc_link = &scheduler;
        makecontext(&threads[i], thread, 0);
        shuffles[i] = 0;
    }
    for (running = size; running;)
        for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++)
            swapcontext(&scheduler, &threads[threadIdx.x]);
}

#define LAUNCHER(kernel)                                                                     \
    extern "C" void launch(unsigned blocks, unsigned size, Stored *x, Stored *w, Stored *b, \
                           Stored *out, long long count, long long width, double root) {    \
        auto call = [&] { kernel(x, w, b, out, count, width, root); };                      \
        static decltype(call) *current;                                                     \
        current = &call;                                                                    \
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)                             \
            run_block(size, [] { (*current)(), running--; });                               \
    }
