// A block converts one tile. It copies the tile's source rows to shared memory as they are, fills
// a table with the terms that the tile needs, and then gathers, casts and stores its target rows.
// Both sides move aligned 16-byte chunks, wherever a row starts. tile_launch.py defines the
// constants and the row types, and docs/internals/cuda.md the words.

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

// Only a tile at an end of the buffer has chunks that may hang over it.
template <bool AT_END>
DEVICE void load_rows(const Tile& tile, const char* src, Offset origin, const Arguments& args) {
  constexpr u32 STRIDE = SRC_LANES * CHUNK;
  constexpr bool EVEN_STEPS = STRIDE % (1 << SKEW) == 0;
  each_item<THREADS, SRC_ROWS * SRC_LANES, AT_END ? 1 : 8>([&](u32 item) {
    const Spot row = SrcRows::place(item / SRC_LANES);
    const i32 nbytes = SrcEnds::length(row, tile.valid) * sizeof(Src);
    const Offset start = origin + SrcRows::offset<Offset>(item / SRC_LANES, args.src_strides);
    const i32 lead = SRC_ON_SECTORS ? 0 : (u64(src) + start) % SECTOR;
    const i32 first = i32(item % SRC_LANES * CHUNK) - lead;
    const i32 room = nbytes ? nbytes - first : 0;
#pragma unroll(AT_END ? 1 : 16)
    for (i32 done = 0; done != SRC_STEPS * STRIDE; done += STRIDE) {
      next_round();
      const bool wanted =
          SRC_ON_SECTORS ? first + done < nbytes : done < room && (done || first > -i32(CHUNK));
      const i64 from = i64(start + first) + done;
      char* const to = EVEN_STEPS ? tile.at(row.shared + first) + skewed(done)
                                  : tile.at(row.shared + first + done);
      if (!AT_END || (from >= 0 && from + CHUNK <= args.src_nbytes)) {
        start_copy_if(wanted, to, src + from);
      } else if (!SRC_ALIGNED && wanted) {
#pragma unroll 1
        for (u32 k = 0; k < CHUNK; k += sizeof(Src))
          if (u64(from + k) < u64(args.src_nbytes))
            store_shared(to + k, load_global<Src>(src + (from + k)));
      }
    }
  });
}

DEVICE Operands<TERMS> operands_of(u32 entry, const Offset* origin, const Arguments& args) {
  Offset offsets[TERMS + 1];
#pragma unroll
  for (u32 k = 0; k <= TERMS; ++k)
    offsets[k] = origin[k] + Entries::offset<Offset>(entry, args.operand_strides[k]);
  return args.operands.advanced(offsets);
}

DEVICE void load_table(const Tile& tile, const Offset* origin, const Arguments& args) {
  each_item<THREADS, ENTRIES, 2>([&](u32 entry) {
    const bool wanted = tile.holds_data(Entries::place(entry));
    tile.table[entry] = wanted ? load_terms(operands_of(entry, origin, args)) : Terms{};
  });
}

// A byte has so few values that a tile can cast each once, and then look its elements up.
DEVICE void fill_lookup(const Tile& tile, const Offset* origin, const Arguments& args) {
#pragma unroll 1
  for (u32 entry = 0; entry < ENTRIES; ++entry) {
    if (!tile.holds_data(Entries::place(entry))) continue;
    const Terms terms = load_terms(operands_of(entry, origin, args));
    each_item<THREADS, BYTE_VALUES>([&](u32 byte) {
      tile.lookup[entry * BYTE_VALUES + byte] = convert(byte, terms);
    });
  }
}

// One thread's share of a group, of which a team takes every TEAM-th piece.
DEVICE Extremes<EXTREMES> survey_share(const Tile& tile, const Spot& group, u32 lane) {
  Survey<Value> survey;
#pragma unroll 16
  for (u32 done = 0; done != PIECE_STEPS * TEAM; done += TEAM) {
    next_round();
    const Spot spot = Pieces::column<TEAM>(group, done, lane);
    const bool exists = PIECES % TEAM == 0 || lane + done < PIECES;
    if (exists && tile.holds_data<GROUP_LIMITS>(spot))
      survey.take(load_shared<Pack<Value, PIECE * VALUES>>(tile.element(spot)));
  }
  return survey.extremes<EXTREMES>();
}

// Only the first thread of a team gets the whole answer.
DEVICE u32 most_of_team(u32 value, u32* by_warp) {
  value = most_of_lanes<(TEAM < WARP ? TEAM : WARP)>(value);
  if constexpr (TEAM > WARP) {
    u32* const ours = by_warp + threadIdx.x / WARP;
    if (threadIdx.x % WARP == 0) *ours = value;
    __syncthreads();
    if (threadIdx.x % TEAM == 0) {
#pragma unroll
      for (u32 lane = WARP; lane < TEAM; lane += WARP) value = most(value, ours[lane / WARP]);
    }
  }
  return value;
}

// Each entry of the table is a group, or the part of one that lies in this tile.
DEVICE void measure_groups(const Tile& tile, const Given& given, const Offset* origin,
                           const Arguments& args) {
  __shared__ u32 by_warp[EXTREMES][THREADS / WARP];
  constexpr u32 ITEMS = (ENTRIES * TEAM + THREADS - 1) / THREADS * THREADS;
  each_item<THREADS, ITEMS, 4>([&](u32 item) {
    const u32 entry = item / TEAM, lane = item % TEAM;
    const Spot group = Entries::place(entry);
    const bool exists = ITEMS == ENTRIES * TEAM || entry < ENTRIES;
    const bool wanted = exists && tile.holds_data(group);
    Extremes<EXTREMES> found = {};
    if (wanted) found = survey_share(tile, group, lane);
#pragma unroll
    for (u32 k = 0; k < EXTREMES; ++k) found.bits[k] = most_of_team(found.bits[k], by_warp[k]);
    if (lane || !exists) return;
    const auto operands = operands_of(entry, origin, args);
    if constexpr (FIND) {
      const Terms terms = wanted ? find_terms(found, given, operands) : Terms{};
      if (CAST) tile.table[entry] = terms;
    } else if (wanted) {
      raise_extremes(operands.at[TERMS], found);
    }
  });
}

// A target row: `head` elements up to a sector boundary, a `body` of whole sectors, and the rest.
struct Row {
  Spot spot;
  Offset start;
  u32 length, head, body;

  DEVICE Row(u32 index, const Tile& tile, const char* dst, const Arguments& args) {
    spot = DstRows::place(index);
    start = DstRows::offset<Offset>(index, args.dst_strides);
    length = DstEnds::length(spot, tile.written);
    head = DST_ALIGNED ? 0 : u32(0 - (u64(dst) + start)) % SECTOR / sizeof(Dst);
    body = DST_ALIGNED ? length : (most(length, head) - head) / PER_SECTOR * PER_SECTOR;
  }
  DEVICE Offset offset(u32 column) const { return start + Offset(column * sizeof(Dst)); }
};

// DST_LANES neighbouring threads share a row, the next ones take the next row, and DST_PARTS such
// sets of threads lie side by side. Each thread then steps along its row.
template <u32 UNROLL, class Work>
DEVICE void each_chunk(const Tile& tile, const char* dst, const Arguments& args, Work work) {
  constexpr u32 PER_PART = DST_ROWS * DST_LANES, STRIDE = DST_PARTS * DST_LANES * PER_CHUNK;
  constexpr u32 ROW_UNROLL = UNROLL > DST_STEPS ? UNROLL / DST_STEPS : 1;
  each_item<THREADS, DST_PARTS * PER_PART, ROW_UNROLL>([&](u32 item) {
    const Row row(item / DST_LANES % DST_ROWS, tile, dst, args);
    const u32 first = (item / PER_PART * DST_LANES + item % DST_LANES) * PER_CHUNK;
#pragma unroll UNROLL
    for (u32 done = 0; done != DST_STEPS * STRIDE; done += STRIDE) {
      next_round();
      if (first + done < row.body) work(row, row.head + first + done);
    }
  });
}

// Calls `take(k, element, spot)` for the chunk that starts at column `first`, a grain at a time.
template <class Take> DEVICE void gather(const Tile& tile, const Row& row, u32 first, Take take) {
  const auto spot = [](const Spot& from, u32 first, u32 k) {
    return Columns::column<DST_ALIGNED ? PER_CHUNK : GRAIN>(from, first, k);
  };
#pragma unroll
  for (u32 k = 0; k < PER_CHUNK; k += GRAIN) {
    if (!tile.is_loaded(spot(row.spot, first, k))) continue;
    // Where all chunks have one pattern, the compiler folds it into the load instructions.
    const i32 distance = skewed(LEAD_IN + spot({}, 0, k).shared) - skewed(LEAD_IN);
    const char* const from = ONE_PATTERN ? tile.element(spot(row.spot, first, 0)) + distance
                                         : tile.element(spot(row.spot, first, k));
    const auto grain = load_shared<Pack<Src, GRAIN>>(from);
#pragma unroll
    for (u32 g = 0; g < GRAIN; ++g) {
      const Spot here = spot(row.spot, first, k + g);
      if (tile.is_loaded(here)) take(k + g, grain.get(g), here);
    }
  }
}

DEVICE void store_element(const Tile& tile, char* dst, const Row& row, u32 column) {
  const Spot spot = Columns::column<1>(row.spot, column, 0);
  const bool data = tile.holds_data<PADDED_LIMITS>(spot);
  store_global(dst + row.offset(column),
               data ? tile.cast(load_shared<Src>(tile.element(spot)), spot) : Dst(0));
}

DEVICE void store_bodies(const Tile& tile, char* dst, const Arguments& args) {
  each_chunk<DST_UNROLL>(tile, dst, args, [&](const Row& row, u32 first) {
    Pack<Dst, PER_CHUNK> chunk = {};
    gather(tile, row, first, [&](u32 k, Src element, const Spot& spot) {
      chunk.set(k, tile.unless_padding(spot, tile.cast(element, spot)));
    });
    store_global(dst + row.offset(first), chunk);
  });
}

// A thread that meets a NaN stores its chunks a second time: see quick.cuh.
template <class Encoder>
DEVICE void store_bodies_quickly(const Tile& tile, char* dst, const Arguments& args) {
  bool met_nan = false;
  each_chunk<DST_UNROLL>(tile, dst, args, [&](const Row& row, u32 first) {
    f32 values[PER_CHUNK * VALUES] = {};
    gather(tile, row, first, [&](u32 k, Src element, const Spot& spot) {
#pragma unroll
      for (u32 half = 0; half < VALUES; ++half) {
        const Value bits = Value(element >> (half * 8 * sizeof(Src) / VALUES));
        values[k * VALUES + half] = tile.unless_padding(spot, quick_value(bits, tile.terms(spot)));
      }
    });
#pragma unroll
    for (u32 k = 0; k < PER_CHUNK * VALUES; k += 2)
      met_nan = either_is_nan(values[k], values[k + 1], met_nan);
    Pack<u32, 4> chunk;
#pragma unroll
    for (u32 k = 0; k < 4; ++k) chunk.words[k] = Encoder::word(values + k * Encoder::PER_WORD);
    store_global(dst + row.offset(first), chunk);
  });
  if (!met_nan) return;
  each_chunk<1>(tile, dst, args, [&](const Row& row, u32 first) {
#pragma unroll 1
    for (u32 k = 0; k < PER_CHUNK; ++k) store_element(tile, dst, row, first + k);
  });
}

// The parts of sectors at both ends of each row, a lane to an element.
DEVICE void store_ends(const Tile& tile, char* dst, const Arguments& args) {
  each_item<THREADS, DST_ROWS * PER_SECTOR, 2>([&](u32 item) {
    const Row row(item / PER_SECTOR, tile, dst, args);
#pragma unroll 1
    for (u32 slot = item % PER_SECTOR; slot < row.length - row.body; slot += PER_SECTOR)
      store_element(tile, dst, row, slot < row.head ? slot : slot + row.body);
  });
}

template <class Encoder>
DEVICE void store_rows(const Tile& tile, char* dst, const Arguments& args) {
  if constexpr (Encoder::PER_WORD && !LOOKS_UP) store_bodies_quickly<Encoder>(tile, dst, args);
  else store_bodies(tile, dst, args);
  if constexpr (!DST_ALIGNED) store_ends(tile, dst, args);
}

// Where every tile has the same room, the compiler may count on it.
DEVICE u32 room(Offset from_origin, u32 fixed) {
  return fixed == FAR ? kept(u32(most(least(from_origin, Offset(FAR)), Offset(0)))) : fixed;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  __shared__ Terms table[ENTRIES];
  __shared__ Dst lookup[LOOKS_UP ? ENTRIES * BYTE_VALUES : 1];
  const auto origin = locate<Offset>(args.grid, u32(blockIdx.x));
  Tile tile = {shared_memory<SHARED_BYTES, SHARED_WITH_LAUNCH>(), table, lookup};
  tile.phase = SRC_ALIGNED ? 0 : (u64(src) + origin.src) % CHUNK;
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    tile.valid[b] = room(origin.valid[b], FixedValid::at(b));
    tile.written[b] = room(origin.written[b], FixedWritten::at(b));
  }
  if (origin.src >= Offset(args.least_origin) && origin.src <= Offset(args.greatest_origin))
    load_rows<false>(tile, src, origin.src, args);
  else
    load_rows<true>(tile, src, origin.src, args);
  if constexpr (LOOKS_UP) fill_lookup(tile, origin.operands, args);
  else if constexpr (TERMS && !MEASURE) load_table(tile, origin.operands, args);
  [[maybe_unused]] const Given given = FIND ? load_given(args.operands) : Given{};
  await_copies();
  __syncthreads();
  if constexpr (MEASURE) measure_groups(tile, given, origin.operands, args);
  if constexpr (MEASURE && CAST) __syncthreads();
  if constexpr (CAST) store_rows<Encoder>(tile, dst + origin.dst, args);
}
