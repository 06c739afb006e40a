// What a scale rule needs to know of a group of floats: see `ScaleRule.extremes`.

template <u32 COUNT> struct Extremes {
  u32 bits[COUNT];
};

// As signed integers, the greatest bits are the largest positive float's. As unsigned ones, they
// are the largest negative float's. So no value has to be taken apart.
template <class Value> struct Survey {
  static constexpr bool HALVES = sizeof(Value) == 2;
  static constexpr u32 SIGN = HALVES ? 0x8000 : 0x80000000;
  u32 as_signed = 0, as_unsigned = 0;

  static DEVICE u32 greater(u32 a, u32 b) { return HALVES ? most_of_halves(a, b) : most(a, b); }

  template <u32 N> DEVICE void take(const Pack<Value, N>& values) {
#pragma unroll
    for (const u32 word : values.words) {
      as_signed = HALVES ? most_of_signed_halves(as_signed, word) : most(i32(as_signed), i32(word));
      as_unsigned = greater(as_unsigned, word);
    }
  }

  static DEVICE u32 folded(u32 word) { return HALVES ? most(word & 0xFFFF, word >> 16) : word; }

  template <u32 COUNT> DEVICE Extremes<COUNT> extremes() const {
    constexpr u32 MAGNITUDES = HALVES ? 0x7FFF7FFF : 0x7FFFFFFF;
    if constexpr (COUNT == 1) return {folded(greater(as_signed, as_unsigned & MAGNITUDES))};
    else return {folded(as_signed), most(folded(as_unsigned), +SIGN) - SIGN};
  }
};

template <u32 COUNT> DEVICE void raise_extremes(char* to, const Extremes<COUNT>& found) {
#pragma unroll
  for (u32 k = 0; k < COUNT; ++k) raise_global(to + k * sizeof(u32), found.bits[k]);
}
