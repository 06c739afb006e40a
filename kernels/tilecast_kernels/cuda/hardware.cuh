// What only a GPU can do. The tests replace this file, and no other, to run kernels on a CPU.

#define DEVICE __device__ __forceinline__

template <class T> DEVICE T load_global(const char* from) { return *(const T*)from; }
template <class T> DEVICE T load_shared(const char* from) { return *(const T*)from; }
template <class T> DEVICE void store_global(char* to, T value) { *(T*)to = value; }
template <class T> DEVICE void store_shared(char* to, T value) { *(T*)to = value; }

// Sixteen aligned bytes from global to shared memory. They are there after `await_copies`.
DEVICE void start_copy(char* to, const char* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *(uint4*)to = *(const uint4*)from;
#endif
}

DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Marks where the lanes of a warp start a round together, for the tests' count of sectors.
DEVICE void next_round() {}

// CuPy compiles with -ftz=true, under which a C cast would lose subnormals. PTX stays as written.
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

#if __CUDA_ARCH__ >= 890
// These instructions convert pairs, of which the last operand is the low half.
DEVICE unsigned short bfloat16_from_float32(float value) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(value));
  return (unsigned short)pair;
}

DEVICE unsigned char float8_e4m3fn_from_float32(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(value));
  return (unsigned char)pair;
}

DEVICE unsigned char float8_e5m2_from_float32(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(value));
  return (unsigned char)pair;
}

DEVICE float float32_from_float8_e4m3fn(unsigned char bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)bits));
  return float32_from_float16((unsigned short)pair);
}
#endif
