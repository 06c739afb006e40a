// What a block knows of its tile. See tiles.cu.

constexpr u32 CHUNK = 16, SECTOR = 32, WARP = 32, BYTE_VALUES = 256;
constexpr u32 PER_CHUNK = CHUNK / sizeof(Dst), PER_SECTOR = SECTOR / sizeof(Dst);

struct Arguments {
  Grid<AXES, LIMITS, TERMS> grid;
  i64 least_origin, greatest_origin, src_nbytes;
  i64 src_strides[ROW_LOOPS], dst_strides[ROW_LOOPS], operand_strides[TERMS + 1][ROW_LOOPS];
  Operands<TERMS> operands;
};

using Spot = Place<LIMITS>;

// A gap after every 2^SKEW bytes spreads a column over the banks.
DEVICE u32 skewed(u32 offset) { return SKEW ? offset + (i32(offset) >> SKEW) * CHUNK : offset; }

struct Tile {
  char* shared;
  Terms* table;
  Dst* lookup;  // Takes the table's place if LOOKS_UP.
  // Shared offsets equal source addresses modulo 16, so that chunks are aligned in both.
  u32 phase;
  u32 valid[LIMITS], written[LIMITS];

  // Offsets count from the start of the first source row.
  DEVICE char* at(u32 offset) const { return shared + i32(skewed(phase + offset)); }
  DEVICE char* element(const Spot& spot) const { return at(LEAD_IN + spot.shared); }
  DEVICE Terms terms(const Spot& spot) const { return TERMS ? table[spot.entry] : Terms{}; }
  DEVICE Dst cast(Src element, const Spot& spot) const {
    return LOOKS_UP ? lookup[spot.entry * BYTE_VALUES + element] : convert(element, terms(spot));
  }

  // Only the limits whose bits are set in ASKED count.
  template <u32 ASKED = ~0u> DEVICE bool holds_data(const Spot& spot) const {
    bool data = true;
#pragma unroll
    for (u32 b = 0; b < LIMITS; ++b)
      if ((ASKED >> b) & 1) data &= spot.position[b] < valid[b];
    return data;
  }
  // Padding that every tile has takes up no shared memory, and no entry of the table.
  DEVICE bool is_loaded(const Spot& spot) const { return holds_data<UNLOADED_LIMITS>(spot); }
  template <class T> DEVICE T unless_padding(const Spot& spot, T value) const {
    return holds_data<PADDED_LIMITS>(spot) ? value : T(0);
  }
};
