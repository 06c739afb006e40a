// Takes the place of hardware.cuh on a CPU: a thread per CUDA thread, and one block at a time.

#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

#define DEVICE inline
#define __global__
#define __launch_bounds__(...)
#define __shared__ static

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;

static pthread_barrier_t barrier;
static thread_local bool synchronised;
inline void __syncthreads() {
  synchronised = true;
  pthread_barrier_wait(&barrier);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

// Lanes make one request together where block, warp, round, kind and ordinal all agree.
enum Kind { GLOBAL_LOAD, GLOBAL_STORE, SHARED_LOAD, SHARED_STORE };
struct Access { int64_t block, thread, round, kind, ordinal, size, address; };
static Access* trace;
static int64_t trace_room, traced;
static thread_local int64_t current_round, ordinals[4];

inline void next_round() {
  ++current_round;
  memset(ordinals, 0, sizeof ordinals);
}

inline void record(Kind kind, const void* address, int64_t size) {
  if (!trace) return;
  const int64_t slot = __atomic_fetch_add(&traced, 1, __ATOMIC_RELAXED);
  if (slot < trace_room)
    trace[slot] = {blockIdx.x, threadIdx.x, current_round, kind, ordinals[kind]++, size,
                   int64_t(address)};
}

// Typed accesses, so that the sanitizers check alignment as a GPU would.
template <class T> T load(Kind kind, const char* from) {
  record(kind, from, sizeof(T));
  return *(const T*)from;
}
template <class T> void store(Kind kind, char* to, T value) {
  record(kind, to, sizeof(T));
  *(T*)to = value;
}
template <class T> T load_global(const char* from) { return load<T>(GLOBAL_LOAD, from); }
template <class T> T load_shared(const char* from) { return load<T>(SHARED_LOAD, from); }
template <class T> void store_global(char* to, T value) { store(GLOBAL_STORE, to, value); }
template <class T> void store_shared(char* to, T value) { store(SHARED_STORE, to, value); }

// A copy lands as late as it may.
struct alignas(16) Chunk { uint64_t words[2]; };
static thread_local struct { char* to; Chunk data; } copies[256];
static thread_local unsigned pending;

inline void start_copy(char* to, const char* from) {
  record(SHARED_STORE, to, sizeof(Chunk));
  copies[pending++] = {to, load_global<Chunk>(from)};
}

inline void await_copies() {
  for (; pending; --pending) *(Chunk*)copies[pending - 1].to = copies[pending - 1].data;
}

// Kernels run with subnormals flushed, as under CuPy's -ftz=true; only the conversions keep them.
inline void flush_subnormals(bool on) {
#ifdef __SSE2__
  __builtin_ia32_ldmxcsr(on ? 0x9FC0 : 0x1F80);
#endif
}

template <class To, class From> To keeping_subnormals(From value) {
  volatile From from = value;
  flush_subnormals(false);
  volatile To to = To(from);
  flush_subnormals(true);
  return to;
}

inline double float64_from_float32(float value) { return keeping_subnormals<double>(value); }
inline float float32_from_float64(double value) { return keeping_subnormals<float>(value); }

// PTX's cvt.rn to a narrow float. `top` is the code for whatever is too large. PTX does not say
// which NaN comes out, so this gives one that no cast may let through.
inline unsigned narrow(float single, int bits, int mantissa, int bias, unsigned top) {
  const double value = float64_from_float32(single);
  if (isnan(value)) return (1u << bits) - 1;
  const int exponent = fmin(fmax(logb(value), 1 - bias), bias + 2);
  const double steps = nearbyint(ldexp(fabs(value), mantissa - exponent));
  const unsigned code = fmin(ldexp(exponent + bias - 1, mantissa) + steps, top);
  return code | unsigned(signbit(value) != 0) << (bits - 1);
}

inline float widen(unsigned code, int bits, int mantissa, int bias, unsigned largest) {
  const unsigned magnitude = code & ((1u << (bits - 1)) - 1), exponent = magnitude >> mantissa;
  const unsigned steps = magnitude % (1u << mantissa) + (exponent ? 1u << mantissa : 0);
  float value = ldexp(steps, int(exponent ? exponent : 1) - bias - mantissa);
  if (magnitude > largest) value = magnitude % (1u << mantissa) ? NAN : INFINITY;
  return code == magnitude ? value : -value;
}

inline float float32_from_float16(uint16_t code) { return widen(code, 16, 10, 15, 0x7BFF); }
inline float float32_from_float8_e4m3fn(uint8_t code) { return widen(code, 8, 3, 7, 0x7E); }
inline uint16_t float16_from_float32(float value) { return narrow(value, 16, 10, 15, 0x7C00); }
inline uint16_t bfloat16_from_float32(float value) { return narrow(value, 16, 7, 127, 0x7F80); }
inline uint8_t float8_e4m3fn_from_float32(float value) { return narrow(value, 8, 3, 7, 0x7E); }
inline uint8_t float8_e5m2_from_float32(float value) { return narrow(value, 8, 2, 15, 0x7B); }
