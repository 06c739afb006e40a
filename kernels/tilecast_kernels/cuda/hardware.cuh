// What only a GPU can do. The tests replace this file, and no other, to run kernels on a CPU.

#define DEVICE __device__ __forceinline__

template <class T> DEVICE T load_global(const char* from) { return *(const T*)from; }
template <class T> DEVICE T load_shared(const char* from) { return *(const T*)from; }
template <class T> DEVICE void store_global(char* to, T value) { *(T*)to = value; }
template <class T> DEVICE void store_shared(char* to, T value) { *(T*)to = value; }

// Sixteen aligned bytes from global to shared memory. They are there after `await_copies`. With
// no branch round it, the compiler works out the addresses of several copies at once.
DEVICE void start_copy_if(bool wanted, char* to, const char* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0;"
               " @wanted cp.async.cg.shared.global [%1], [%2], 16; }"
               :: "r"(unsigned(wanted)), "r"((unsigned)__cvta_generic_to_shared(to)),
                  "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  if (wanted) *(uint4*)to = *(const uint4*)from;
#endif
}

DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// A kernel can declare 48 KiB. More has to come with the launch.
template <unsigned BYTES, bool WITH_LAUNCH> DEVICE char* shared_memory() {
  if constexpr (WITH_LAUNCH) {
    extern __shared__ uint4 given[];
    return (char*)given;
  } else {
    __shared__ uint4 declared[BYTES / 16];
    return (char*)declared;
  }
}

DEVICE void raise_global(char* to, unsigned value) { atomicMax((unsigned*)to, value); }

// The greatest value in each run of LANES lanes. Every thread of the block must come.
template <unsigned LANES> DEVICE unsigned most_of_lanes(unsigned value) {
#pragma unroll
  for (unsigned distance = 1; distance < LANES; distance *= 2)
    value = max(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

// Of each 16-bit half.
DEVICE unsigned most_of_halves(unsigned a, unsigned b) { return __vmaxu2(a, b); }
DEVICE unsigned most_of_signed_halves(unsigned a, unsigned b) { return __vmaxs2(a, b); }

// Keeps a value in a register, where the compiler would work it out again at each use.
template <class T> DEVICE T kept(T value) {
  if constexpr (sizeof value == 8) asm volatile("" : "+l"(value));
  else asm volatile("" : "+r"(value));
  return value;
}

// Marks where the lanes of a warp start a round together, for the tests' count of sectors.
DEVICE void next_round() {}

// CuPy compiles with -ftz=true, under which C's operators and casts would lose subnormals, and a
// product may be fused with a sum. PTX that names its rounding stays as written.
#define ROUNDED(name, Type, instruction, kind)                                 \
  DEVICE Type name(Type a, Type b) {                                           \
    Type result;                                                               \
    asm(instruction " %0, %1, %2;" : "=" kind(result) : kind(a), kind(b));     \
    return result;                                                             \
  }
ROUNDED(rounded_add, float, "add.rn.f32", "f")
ROUNDED(rounded_sub, float, "sub.rn.f32", "f")
ROUNDED(rounded_mul, float, "mul.rn.f32", "f")
ROUNDED(rounded_div, float, "div.rn.f32", "f")
ROUNDED(rounded_add, double, "add.rn.f64", "d")
ROUNDED(rounded_sub, double, "sub.rn.f64", "d")
ROUNDED(rounded_mul, double, "mul.rn.f64", "d")
ROUNDED(rounded_div, double, "div.rn.f64", "d")

// The steps of a division that follow the divisor's inverse: a guess, its exact remainder, and a
// correction. Nothing else is ever fused. `zero` is -0, or +0 to make a quotient of -0 positive.
DEVICE float refined_quotient(float a, float b, float inverse, float zero) {
  float result;
  asm("{ .reg .f32 guess, excess;"
      " fma.rn.f32 guess, %1, %3, %4;"
      " neg.f32 excess, %1; fma.rn.f32 excess, guess, %2, excess;"
      " neg.f32 excess, excess; fma.rn.f32 %0, excess, %3, guess; }"
      : "=f"(result) : "f"(a), "f"(b), "f"(inverse), "f"(zero));
  return result;
}

// One instruction, where C's operators would give three.
DEVICE bool either_is_nan(float a, float b, bool so_far) {
  unsigned found;
  asm("{ .reg .pred seen; setp.ne.u32 seen, %3, 0; setp.nan.or.f32 seen, %1, %2, seen;"
      " selp.u32 %0, 1, 0, seen; }"
      : "=r"(found) : "f"(a), "f"(b), "r"(unsigned(so_far)));
  return found;
}

// Two integers, each clamped to BITS bits, below those that `above` holds already.
template <unsigned BITS, bool SIGNED>
DEVICE unsigned pack_clamped(int low, int high, unsigned above) {
  unsigned word;
#define PACK(type)                                    \
  asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, %3;" \
      : "=r"(word) : "r"(high), "r"(low), "r"(above))
  if constexpr (BITS == 8 && SIGNED) PACK("s8");
  else if constexpr (BITS == 8) PACK("u8");
  else if constexpr (SIGNED) PACK("s4");
  else PACK("u4");
  return word;
}

DEVICE float float32_from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short float16_from_float32(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

DEVICE double float64_from_float32(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

DEVICE float float32_from_float64(double wide) {
  float value;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(value) : "d"(wide));
  return value;
}

// Of the instructions that convert two values, the last operand gives the low half.
DEVICE unsigned two_float16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return float16_from_float32(low) | (unsigned(float16_from_float32(high)) << 16);
#endif
}

// Before compute capability 8.0 this must not be given a NaN.
DEVICE unsigned two_bfloat16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto rounded = [](unsigned bits) { return bits + 0x7FFF + ((bits >> 16) & 1); };
  return __byte_perm(rounded(__float_as_uint(low)), rounded(__float_as_uint(high)), 0x7632);
#endif
}

// Kernels call the rest only from compute capability 8.9.
DEVICE unsigned short two_float8_e4m3fn(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE unsigned short two_float8_e5m2(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float float32_from_float8_e4m3fn(unsigned char bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)bits));
  return float32_from_float16((unsigned short)pair);
}
