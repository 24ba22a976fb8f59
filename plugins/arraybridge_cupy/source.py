"""The CUDA source of the fused row kernels. It includes no header, so NVRTC alone compiles it.

A team of threads takes each row. A row that fits the team's registers is read from memory once.
"""

from typing import NamedTuple

# What only a GPU has.
INTRINSICS = r"""
__device__ inline float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
__device__ inline unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
"""

_STORAGE = r"""
struct float16 {
    typedef float Real;
    unsigned short bits;
    __device__ Real get() const { return half_to_float(bits); }
    __device__ void set(Real value) { bits = float_to_half(value); }
};
struct bfloat16 {
    typedef float Real;
    unsigned short bits;
    __device__ Real get() const { return __uint_as_float((unsigned)bits << 16); }
    __device__ void set(Real value) {
        unsigned wide = __float_as_uint(value);  // rounds to nearest, and a tie to even
        bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
};
template <class R> struct Plain {
    typedef R Real;
    R value;
    __device__ Real get() const { return value; }
    __device__ void set(Real v) { value = v; }
};
typedef Plain<float> float32;
typedef Plain<double> float64;

typedef STORED Stored;
typedef Stored::Real Real;
"""

_ROW = r"""
// Combine one value from each thread of a team. Every thread gets the same answer.
template <class Combine> __device__ Real across_team(Real value, Combine combine) {
    for (int step = (TEAM < 32 ? TEAM : 32) / 2; step; step /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, step));
    if (TEAM > 32) {
        __shared__ Real of_warp[32];
        __syncthreads();  // the last reduction may still be reading
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
        __syncthreads();
        value = of_warp[threadIdx.x % (TEAM > 32 ? TEAM / 32 : 1)];
        for (int step = TEAM / 64; step; step /= 2)
            value = combine(value, __shfl_xor_sync(0xffffffffu, value, step));
    }
    return value;
}

// One thread's share of a row: every TEAM-th entry.
struct Row {
    const Stored *x, *weight, *bias;
    Stored *out;
    int width;
    Real root_eps;
    Real held[HELD ? HELD : 1];

    template <class Visit> __device__ void places(Visit visit) const {
        int first = threadIdx.x % TEAM;
#if HELD
#pragma unroll
        for (int slot = 0; slot < HELD; slot++)
            if (first + slot * TEAM < width) visit(first + slot * TEAM, slot);
#else
        for (int i = first; i < width; i += TEAM) visit(i, 0);
#endif
    }
    __device__ void load() {
        if (HELD) places([&](int i, int slot) { held[slot] = x[i].get(); });
    }
    template <class Visit> __device__ void each(Visit visit) const {
        places([&](int i, int slot) { visit(i, HELD ? held[slot] : x[i].get()); });
    }
    template <class Map> __device__ Real sum(Map map) const {
        Real total = 0;
        each([&](int, Real v) { total += map(v); });
        return across_team(total, [](Real a, Real b) { return a + b; });
    }
    // It skips NaN, which still reaches the whole row through a sum.
    template <class Map> __device__ Real largest(Map map) const {
        Real most = -__uint_as_float(0x7f800000u);
        each([&](int, Real v) { most = fmax(most, map(v)); });
        return across_team(most, [](Real a, Real b) { return fmax(a, b); });
    }
    template <class Map> __device__ void store(Map map) const {
        each([&](int i, Real v) {
            v = map(v);
            if (weight) v *= weight[i].get();
            if (bias) v += bias[i].get();
            out[i].set(v);
        });
    }
};
"""

_OPERATIONS = r"""
template <bool LOG> __device__ void exponentials(const Row &row) {
    Real most = row.largest([](Real v) { return v; });
    Real total = row.sum([=](Real v) { return exp(v - most); });
    Real factor = LOG ? log(total) : 1 / total;
    row.store([=](Real v) { return LOG ? (v - most) - factor : exp(v - most) * factor; });
}

// Rows are scaled to about one, so that no square overflows or vanishes.
template <bool CENTRE> __device__ void normalise(const Row &row) {
    const Real tiny = sizeof(Real) == 4 ? 1.1754943508222875e-38 : 2.2250738585072014e-308;
    // Differences from one entry are exact where a row lies far from zero; halves cannot overflow.
    const Real shrink = CENTRE ? 0.5 : 1;
    Real origin = CENTRE ? row.x[0].get() * shrink : 0, root = row.root_eps * shrink;
    Real size = row.largest([=](Real v) { return fabs(v * shrink - origin); });
    Real unit = 1 / fmin(fmax(size, fmax(root, tiny)), 1 / (256 * tiny));
    auto scaled = [=](Real v) { return (v * shrink - origin) * unit; };
    Real mean = CENTRE ? row.sum(scaled) / row.width : 0;
    Real square = row.sum([=](Real v) { return (scaled(v) - mean) * (scaled(v) - mean); });
    square = square / row.width + (root * unit) * (root * unit);
    Real factor = square == 0 ? 0 : 1 / sqrt(square);
    row.store([=](Real v) { return (scaled(v) - mean) * factor; });
}

extern "C" __global__ void __launch_bounds__(BLOCK) rows(
    const Stored *__restrict__ x, const Stored *__restrict__ weight,
    const Stored *__restrict__ bias, Stored *__restrict__ out,
    long long count, long long width, double root_eps
) {
    long long index = (long long)blockIdx.x * (BLOCK / TEAM) + threadIdx.x / TEAM;
    // A team past the last row gets an empty one, since its warp needs it in the shuffles.
    long long start = index < count ? index * width : 0;
    int entries = index < count ? width : 0;
    Row row = {x + start, weight, bias, out + start, entries, (Real)root_eps};
    row.load();
    OPERATION(row);
}
"""

OPERATIONS = {
    "softmax": "exponentials<false>",
    "log_softmax": "exponentials<true>",
    "layer_norm": "normalise<true>",
    "rms_norm": "normalise<false>",
}

_HELD = 8
_LARGEST_TEAM = 1024
_BLOCK_OF_SMALL_TEAMS = 128


class Shape(NamedTuple):
    """How threads share out rows of some width."""

    team: int
    held: int
    """The entries that each thread keeps in registers; 0 if it reads them again for each pass."""
    block: int

    @classmethod
    def for_width(cls, width: int) -> "Shape":
        # A warp's loads are contiguous only if its teams are whole warps, or about a row wide.
        threads = max(-(-width // _HELD), min(-(-width // 2), 32))
        team = min(1 << (threads - 1).bit_length(), _LARGEST_TEAM)
        held = next((n for n in (2, _HELD, 2 * _HELD) if n * team >= width), 0)
        return cls(team, held, team if team > 32 else _BLOCK_OF_SMALL_TEAMS)


def source(op: str, dtype: str, shape: Shape) -> str:
    """A program whose one kernel is named ``rows``."""
    settings = {"OPERATION": OPERATIONS[op], "STORED": dtype}
    settings |= {name.upper(): str(value) for name, value in shape._asdict().items()}
    defines = "".join(f"#define {name} {value}\n" for name, value in settings.items())
    return defines + INTRINSICS + _STORAGE + _ROW + _OPERATIONS
