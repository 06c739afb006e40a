// The quick way through a cast with terms. It gives the exact result, unless it meets a NaN; and
// wherever it might be wrong, it makes one. The caller then casts those elements again, in full.

// NaN for a divisor that is negative, or so far from 1 that a remainder might not be exact.
DEVICE f32 quick_inverse(f32 b) {
  constexpr u32 LEAST = (127 - 35) << 23, GREATEST = (127 + 35) << 23, NOT_A_NUMBER = 0x7FC00000;
  const bool moderate = bit_cast<u32>(b) - LEAST <= GREATEST - LEAST;
  return rounded_div(moderate ? 1.0f : bit_cast<f32>(NOT_A_NUMBER), b);
}

// a / b, correctly rounded: one correction by the exact remainder is enough. Overflow gives NaN.
// A quotient under 2^-65 may be inexact, so this is only for targets in which that is zero.
DEVICE f32 quick_quotient(f32 a, f32 b, f32 inverse) {
  return corrected_quotient(rounded_mul(a, inverse), a, b, inverse);
}

// An encoder fills a word from PER_WORD values, of which none is NaN. Zero becomes zero bits.
struct ToFloat32 {
  static constexpr u32 PER_WORD = 1;
  static DEVICE u32 word(const f32* values) { return bit_cast<u32>(values[0]); }
};

template <u32 (*TWO)(f32, f32)> struct ToHalves {
  static constexpr u32 PER_WORD = 2;
  static DEVICE u32 word(const f32* values) { return TWO(values[0], values[1]); }
};

template <u16 (*TWO)(f32, f32)> struct ToFloat8 {
  static constexpr u32 PER_WORD = 4;
  static DEVICE u32 word(const f32* values) {
    return TWO(values[0], values[1]) | (u32(TWO(values[2], values[3])) << 16);
  }
};

template <u32 BITS, bool SIGNED, bool NEAREST> struct ToIntegers {
  static constexpr u32 PER_WORD = 32 / BITS;
  static DEVICE i32 whole(f32 value) {
    return NEAREST ? __float2int_rn(value) : __float2int_rz(value);
  }
  static DEVICE u32 word(const f32* values) {
    u32 packed = 0;
#pragma unroll
    for (u32 k = PER_WORD; k; k -= 2)
      packed = pack_clamped<BITS, SIGNED>(whole(values[k - 2]), whole(values[k - 1]), packed);
    return packed;
  }
};

// float4_e2m1fn has steps of 1/2 below 2, of 1 below 4, and of 2 up to 6.
struct ToFloat4 {
  static constexpr u32 PER_WORD = 8;
  // The code, in the top four bits.
  static DEVICE u32 code(f32 value) {
    constexpr u32 SIGN = 0x80000000, EXPONENT = 0x7F800000, ONE = 127 << 23, LIFT = 22 << 23;
    const f32 size = fminf(fabsf(value), 6.0f);
    // A power of two whose last place is the step, so that adding it rounds to a count of steps.
    const i32 lifted = most(i32((bit_cast<u32>(size) & EXPONENT) + LIFT), i32(ONE + LIFT));
    const u32 sum = bit_cast<u32>(rounded_add(bit_cast<f32>(lifted), size));
    // The code is that count plus two for each binade above the first. One product moves both.
    const u32 magnitude = (sum - (ONE + LIFT)) * ((1 << 28) + (1 << 6));
    return magnitude | (bit_cast<u32>(value) & SIGN);
  }
  static DEVICE u32 word(const f32* values) {
    u32 packed = 0;
#pragma unroll
    for (u32 k = PER_WORD; k--;) packed = __funnelshift_l(code(values[k]), packed, 4);
    return packed;
  }
};

// For a cast that has no quick way.
struct NoEncoder {
  static constexpr u32 PER_WORD = 0;
};
