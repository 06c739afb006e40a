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
inline void next_phase();
inline void __syncthreads() {
  synchronised = true;
  next_phase();
  pthread_barrier_wait(&barrier);
}

// Static, or all the libraries of a process would share the memory.
template <unsigned BYTES, bool WITH_LAUNCH> static char* shared_memory() {
  static_assert(WITH_LAUNCH || BYTES <= 48 << 10);
  alignas(16) static char memory[BYTES];
  return memory;
}

// The barriers stand for a warp's lockstep. They would hide a race between the warps of a team.
template <unsigned LANES> static unsigned most_of_lanes(unsigned value) {
  if (LANES == 1) return value;
  static unsigned offers[1024];
  offers[threadIdx.x] = value;
  __syncthreads();
  for (unsigned lane = 0; lane < LANES; ++lane)
    if (offers[threadIdx.x ^ lane] > value) value = offers[threadIdx.x ^ lane];
  __syncthreads();
  return value;
}

inline void raise_global(char* to, unsigned value) {
  unsigned seen = 0;
  while (!__atomic_compare_exchange_n((unsigned*)to, &seen, seen < value ? value : seen, false,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

template <class Half> unsigned most_by_halves(unsigned a, unsigned b) {
  const uint16_t low = Half(a) < Half(b) ? b : a;
  return ((Half(a >> 16) < Half(b >> 16) ? b : a) & 0xFFFF0000) | low;
}
inline unsigned most_of_halves(unsigned a, unsigned b) { return most_by_halves<uint16_t>(a, b); }
inline unsigned most_of_signed_halves(unsigned a, unsigned b) {
  return most_by_halves<int16_t>(a, b);
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned count) {
  return (high << count) | (low >> (32 - count));
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = (uint64_t(high) << 32) | low;
  unsigned result = 0;
  for (int k = 0; k < 4; ++k) result |= uint8_t(bytes >> (8 * ((picks >> (4 * k)) & 7))) << (8 * k);
  return result;
}
template <class T> T kept(T value) { return value; }
// A GPU ignores a signalling NaN too.
#define fminf(a, b) (isnan(a) ? (b) : fminf(a, b))
inline int clamped(double whole, double least, double most) {
  return isnan(whole) ? 0 : fmin(fmax(whole, least), most);
}
inline int __float2int_rn(float value) { return clamped(rintf(value), INT32_MIN, INT32_MAX); }
inline int __float2int_rz(float value) { return clamped(truncf(value), INT32_MIN, INT32_MAX); }

template <unsigned BITS, bool SIGNED> unsigned pack_clamped(int low, int high, unsigned above) {
  const int mask = (1 << BITS) - 1, least = SIGNED ? -(1 << (BITS - 1)) : 0;
  const auto field = [&](int whole) -> unsigned {
    return clamped(whole, least, least + mask) & mask;
  };
  return (above << (2 * BITS)) | (field(high) << BITS) | field(low);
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

// Lanes that took different numbers of rounds are together again.
inline void next_phase() {
  current_round |= 0xFFF;
  next_round();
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

inline void start_copy_if(bool wanted, char* to, const char* from) {
  if (!wanted) return;
  record(SHARED_STORE, to, sizeof(Chunk));
  copies[pending++] = {to, load_global<Chunk>(from)};
}

inline void await_copies() {
  for (; pending; --pending) *(Chunk*)copies[pending - 1].to = copies[pending - 1].data;
}

// Kernels run with subnormals flushed, as under CuPy's -ftz=true; only what is PTX keeps them.
inline void flush_subnormals(bool on) {
#ifdef __SSE2__
  __builtin_ia32_ldmxcsr(on ? 0x9FC0 : 0x1F80);
#endif
}

// Unoptimised, as the shim is built, the work stays between the two changes of mode.
template <class Work> auto keeping_subnormals(Work work) {
  flush_subnormals(false);
  const auto result = work();
  flush_subnormals(true);
  return result;
}
#define KEEPING_SUBNORMALS(value) keeping_subnormals([&] { return value; })

inline double float64_from_float32(float value) { return KEEPING_SUBNORMALS(double(value)); }
inline float float32_from_float64(double value) { return KEEPING_SUBNORMALS(float(value)); }
template <class T> T rounded_add(T a, T b) { return KEEPING_SUBNORMALS(a + b); }
template <class T> T rounded_sub(T a, T b) { return KEEPING_SUBNORMALS(a - b); }
template <class T> T rounded_mul(T a, T b) { return KEEPING_SUBNORMALS(a * b); }
template <class T> T rounded_div(T a, T b) { return KEEPING_SUBNORMALS(a / b); }
inline float refined_quotient(float a, float b, float inverse, float zero) {
  return keeping_subnormals([&] {
    const float guess = fmaf(a, inverse, zero);
    return fmaf(-fmaf(guess, b, -a), inverse, guess);
  });
}
inline bool either_is_nan(float a, float b, bool so_far) { return so_far || isunordered(a, b); }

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

inline unsigned narrow_two(float low, float high, int bits, int mantissa, int bias, unsigned top) {
  return narrow(low, bits, mantissa, bias, top) | (narrow(high, bits, mantissa, bias, top) << bits);
}
inline unsigned two_float16(float a, float b) { return narrow_two(a, b, 16, 10, 15, 0x7C00); }
inline unsigned two_bfloat16(float a, float b) { return narrow_two(a, b, 16, 7, 127, 0x7F80); }
inline uint16_t two_float8_e4m3fn(float a, float b) { return narrow_two(a, b, 8, 3, 7, 0x7E); }
inline uint16_t two_float8_e5m2(float a, float b) { return narrow_two(a, b, 8, 2, 15, 0x7B); }
