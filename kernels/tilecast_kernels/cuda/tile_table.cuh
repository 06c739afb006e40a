// Fill a tile's table of terms: from given operands, or from the groups that it holds.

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
