// Index arithmetic inside a tile. Its shape is constant, so nothing here compiles to a division.

// Where an element lies in its tile: its byte of shared memory, its entry in the table of terms,
// and its position along each limit.
template <u32 LIMITS> struct Place {
  u32 shared, entry, position[LIMITS];
};

// One loop of a tile. It steps once every PERIOD items; sums wrap, so a step may be negative.
template <u32 EVERY, i32 SHARED, i32 ENTRY, i32... WEIGHTS> struct Digit {
  static constexpr u32 PERIOD = EVERY;
  template <class P> static DEVICE void step(P& place, u32 count) {
    u32 b = 0;
    place.shared += count * u32(SHARED);
    place.entry += count * u32(ENTRY);
    ((place.position[b++] += count * u32(WEIGHTS)), ...);
  }
};

// Loops from the outermost in.
template <u32 LIMITS, class... Ds> struct Digits {
  static DEVICE Place<LIMITS> place(u32 rest, Place<LIMITS> from = {}) {
    ((Ds::step(from, rest / Ds::PERIOD), rest %= Ds::PERIOD), ...);
    return from;
  }
  // In global memory, whose strides are arguments.
  template <class Offset> static DEVICE Offset offset(u32 rest, const i64* strides) {
    Offset sum = 0;
    ((sum += Offset(rest / Ds::PERIOD) * Offset(*strides++), rest %= Ds::PERIOD), ...);
    return sum;
  }
  // With k a constant and `first` a multiple of ALIGN, neighbours may share their divisions.
  template <u32 ALIGN> static DEVICE Place<LIMITS> column(Place<LIMITS> row, u32 first, u32 k) {
    constexpr bool NO_CARRY = ((Ds::PERIOD % ALIGN == 0 || ALIGN % Ds::PERIOD == 0) && ...);
    const u32 within = NO_CARRY ? k % ALIGN : 0;
    return place(within, place(first + (k - within), row));
  }
};

// The same for loops whose periods divide each other, as a sum of (column / PERIOD) * step. With
// k a constant and `first` a multiple of ALIGN, an element costs one carry per loop, or nothing.
template <u32 LIMITS, class... Ds> struct Carries {
  template <u32 ALIGN> static DEVICE Place<LIMITS> column(Place<LIMITS> place, u32 first, u32 k) {
    (Ds::step(place, first / Ds::PERIOD), ...);
    (Ds::step(place, carry<Ds::PERIOD, ALIGN>(first, k)), ...);
    (Ds::step(place, k / Ds::PERIOD), ...);
    return place;
  }
  template <u32 PERIOD, u32 ALIGN> static DEVICE u32 carry(u32 first, u32 k) {
    constexpr u32 EVEN_PART = PERIOD & (0 - PERIOD);
    return k % PERIOD >= least(ALIGN, EVEN_PART) && first % PERIOD >= PERIOD - k % PERIOD;
  }
};

// How one limit ends a row: every PERIOD elements advance it by WEIGHT, and the last such step
// still needs SPAN elements. With no WEIGHT it leaves a row whole or empty.
template <u32 WEIGHT, u32 PERIOD, u32 SPAN> struct End {
  static DEVICE u32 clamp(i32 room, i32 steps) { return most(least(room, steps), 0); }
  template <u32 FULL> static DEVICE u32 length(i32 room) {
    if constexpr (WEIGHT == 0) return room > 0 ? FULL : 0;
    else if constexpr (WEIGHT == 1 && SPAN == PERIOD) return clamp(room, FULL / SPAN + 1) * SPAN;
    else return room > 0 ? least(u32(room - 1) / WEIGHT, FULL / PERIOD) * PERIOD + SPAN : 0;
  }
};

template <u32 FULL, class... Es> struct Ends {
  template <class P> static DEVICE u32 length(const P& row, const u32* room) {
    u32 shortest = FULL, b = 0;
    ((shortest = least(shortest, Es::template length<FULL>(i32(room[b] - row.position[b]))), ++b),
     ...);
    return shortest;
  }
};
