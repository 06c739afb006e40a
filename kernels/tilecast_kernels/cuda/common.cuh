// Types that every kernel uses. NVRTC has no standard headers.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f16 = u16;  // Only ever converted, so its bits will do.
using f32 = float;
using f64 = double;

template <class To, class From> DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T> DEVICE T least(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T most(T a, T b) { return a < b ? b : a; }

template <class T, bool FILLS_WORDS> struct WordOf { using Type = T; };
template <class T> struct WordOf<T, true> { using Type = u32; };

// N elements that move in one access. Narrow ones share 32-bit registers.
template <class T, u32 N> struct alignas(sizeof(T) * N) Pack {
  using Word = typename WordOf<T, (sizeof(T) < 4 && sizeof(T) * N >= 4)>::Type;
  static constexpr u32 PER_WORD = sizeof(Word) / sizeof(T);
  Word words[N / PER_WORD];

  static DEVICE u32 shift(u32 k) { return 8 * sizeof(T) * (k % PER_WORD); }
  DEVICE T get(u32 k) const { return T(words[k / PER_WORD] >> shift(k)); }
  // Once for each k, on a pack that started as zeros.
  DEVICE void set(u32 k, T value) { words[k / PER_WORD] |= Word(value) << shift(k); }
};

template <u32... VALUES> struct Constants {
  static DEVICE u32 at(u32 index) {
    const u32 values[] = {VALUES...};
    return values[index];
  }
};

// Where the operand of each term lies, and after those the extremes that a MEASURE launch leaves.
template <u32 TERMS> struct Operands {
  char* at[TERMS + 1];

  template <class Offset> DEVICE Operands advanced(const Offset* offsets) const {
    Operands moved;
#pragma unroll
    for (u32 k = 0; k <= TERMS; ++k) moved.at[k] = at[k] + offsets[k];
    return moved;
  }
};

// Share out COUNT items among the threads of a block, neighbours to neighbouring lanes.
template <u32 THREADS, u32 COUNT, u32 UNROLL = 8, class Work> DEVICE void each_item(Work work) {
#pragma unroll UNROLL
  for (u32 round = 0; round != (COUNT + THREADS - 1) / THREADS; ++round) {
    next_round();
    const u32 item = round * THREADS + threadIdx.x % THREADS;  // Tells the compiler its range.
    if (COUNT % THREADS == 0 || item < COUNT) work(item);
  }
}

// The loops that a launch steps through, innermost first. Steps count bytes. A limit is a ragged
// axis: positions below `valid` hold data, those below `written` padding, and the rest nothing.
template <u32 AXES, u32 LIMITS, u32 TERMS> struct Grid {
  struct Axis {
    u64 extent, magic, shift;  // A multiply and a shift divide by the extent.
    i64 src_step, dst_step, operand_steps[TERMS + 1], advance[LIMITS];
  } axes[AXES];
  i64 src_start, valid[LIMITS], written[LIMITS];
};

// One point of a grid, as offsets in bytes. `valid` and `written` count from it.
template <class Offset, u32 LIMITS, u32 TERMS> struct Origin {
  Offset src, dst, operands[TERMS + 1], valid[LIMITS], written[LIMITS];
};

DEVICE u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }

template <class Offset, class Index, u32 AXES, u32 LIMITS, u32 TERMS>
DEVICE Origin<Offset, LIMITS, TERMS> locate(const Grid<AXES, LIMITS, TERMS>& grid, Index rest) {
  Origin<Offset, LIMITS, TERMS> origin = {Offset(grid.src_start)};
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    origin.valid[b] = grid.valid[b];
    origin.written[b] = grid.written[b];
  }
#pragma unroll
  for (u32 a = 0; a < AXES; ++a) {
    const auto& axis = grid.axes[a];
    const Index above =
        a + 1 < AXES ? (high_product(rest, Index(axis.magic)) + rest) >> u32(axis.shift) : 0;
    const Offset index = rest - above * Index(axis.extent);
    rest = above;
    origin.src += index * Offset(axis.src_step);
    origin.dst += index * Offset(axis.dst_step);
#pragma unroll
    for (u32 k = 0; k <= TERMS; ++k) origin.operands[k] += index * Offset(axis.operand_steps[k]);
#pragma unroll
    for (u32 b = 0; b < LIMITS; ++b) {
      origin.valid[b] -= index * Offset(axis.advance[b]);
      origin.written[b] -= index * Offset(axis.advance[b]);
    }
  }
  return origin;
}
