// Lets one source compile as CUDA and as OpenCL C 1.2. The other files follow it, in one program.
//
// No kernel has a barrier or local memory. Within a launch, a word is either only read, or written
// by one work-item, or touched only by atomics, whose order changes no result. Launches run in
// order. A kernel's first argument is its number of work-items.

#ifdef __OPENCL_VERSION__
typedef uint u32;
typedef ulong u64;
#define KERNEL __kernel void
#define FUNCTION static inline
#define GLOBAL __global
#define WORK_ITEM ((u32)get_global_id(0))
#define POPCOUNT(bits) ((u32)popcount(bits))
#define ATOMIC_ADD atomic_add
#define ATOMIC_OR atomic_or
#define ATOMIC_CAS atomic_cmpxchg
#else
typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ inline
#define GLOBAL
#define WORK_ITEM (blockIdx.x * blockDim.x + threadIdx.x)
#define POPCOUNT __popcll
#define ATOMIC_ADD atomicAdd
#define ATOMIC_OR atomicOr
#define ATOMIC_CAS atomicCAS
#endif

#define IN(type) GLOBAL const type*
#define OUT(type) GLOBAL type*
#define UNROLLED _Pragma("unroll")
#define NONE 0xffffffffu
#define FOR_OWN(i)           \
    const u32 i = WORK_ITEM; \
    if (i >= n) return

// Atomics on one word take turns, and neighbouring work-items mostly want the same few words. So
// this deals them out over the whole range, in runs that still read together.
#define RUN 32u
#define HEAPS 1024u

FUNCTION u32 dealt(u32 i, u32 n) {
    u32 height = n / RUN / HEAPS, run = i / RUN;
    return run < height * HEAPS ? (run % HEAPS * height + run / HEAPS) * RUN + i % RUN : i;
}

#define FOR_DEALT(i)            \
    if (WORK_ITEM >= n) return; \
    const u32 i = dealt(WORK_ITEM, n)
