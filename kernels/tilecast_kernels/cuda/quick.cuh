// The quick way through a cast with terms. It gives the exact result, unless it meets a NaN; and
// wherever it might be wrong, it makes one. The caller then casts those elements again, in full.

// NaN for a divisor that is negative, or so far from 1 that a remainder might not be exact.
DEVICE f32 quick_inverse(f32 b) {
  constexpr u32 LEAST = (127 - 35) << 23, GREATEST = (127 + 15) << 23, NOT_A_NUMBER = 0x7FC00000;
  const bool moderate = bit_cast<u32>(b) - LEAST <= GREATEST - LEAST;
  return rounded_div(moderate ? 1.0f : bit_cast<f32>(NOT_A_NUMBER), b);
}

// a / b, correctly rounded: one correction by the exact remainder is enough. Overflow gives NaN.
// A quotient under 2^-65 may be inexact, so this is only for targets in which that is zero.
DEVICE f32 quick_quotient(f32 a, f32 b, f32 inverse) {
  return refined_quotient(a, b, inverse, -0.0f);
}

// The same plus zero, for a 16-bit float: its quotient cannot underflow, and so lose its sign.
DEVICE f32 quick_quotient_plus_zero(f32 a, f32 b, f32 inverse) {
  return refined_quotient(a, b, inverse, 0.0f);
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
  // Added to each count, it cancels the exponents' bias in `two_codes`. Even, so that ties stay.
  static constexpr u32 BIAS = 214;
  static_assert(u8(17 * BIAS + (2 + 32) * (127 + 22)) == 0);

  // Adding a power of two whose last place is the step rounds the size to a count of steps.
  static DEVICE u32 counted(f32 value) {
    constexpr i32 EXPONENT = 0x7F800000, ONE = 127 << 23, LIFT = (22 << 23) + BIAS;
    const f32 size = fminf(fabsf(value), 6.0f);
    const i32 lifted = most((bit_cast<i32>(size) & EXPONENT) + LIFT, ONE + LIFT);
    return bit_cast<u32>(rounded_add(bit_cast<f32>(lifted), size));
  }
  // A code is its count, plus two for each binade above the first. The low byte holds two.
  static DEVICE u32 two_codes(const f32* values) {
    const u32 both = counted(values[0]) + 16 * counted(values[1]);
    return both + (both >> 22);
  }
  static DEVICE u32 word(const f32* values) {
    u32 signs = 0;
#pragma unroll
    for (u32 k = PER_WORD; k--;) signs = __funnelshift_l(bit_cast<u32>(values[k]), signs, 4);
    const u32 low = __byte_perm(two_codes(values), two_codes(values + 2), 0x40);
    const u32 high = __byte_perm(two_codes(values + 4), two_codes(values + 6), 0x40);
    return __byte_perm(low, high, 0x5410) | (signs & 0x88888888);
  }
};

// The same for the exact way, whose caller sees to NaN.
DEVICE u8 two_float4_e2m1fn(f32 low, f32 high) {
  const f32 values[] = {low, high};
  const u32 signs = (bit_cast<u32>(low) >> 28) | ((bit_cast<u32>(high) >> 31) << 7);
  return ToFloat4::two_codes(values) | (signs & 0x88);
}

// For a cast that has no quick way.
struct NoEncoder {
  static constexpr u32 PER_WORD = 0;
};
