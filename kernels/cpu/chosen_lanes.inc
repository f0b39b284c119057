// Packs the lanes that a mask chooses to the front of a vector, and unpacks them again. Include it
// once for each instruction set, where `hn` names Highway's namespace for that set.
//
// AVX-512 has instructions for both. Elsewhere Highway uses a table that GCC copies to the stack on
// every call, which costs several times the rest of a kernel, so this file has its own tables.

template <typename D, bool kHasInstructions = (hn::MaxLanes(D()) > 8)>
class ChosenLanes {
 public:
  HWY_INLINE explicit ChosenLanes(hn::Mask<D> mask) : mask_(mask) {}

  HWY_INLINE size_t count() const { return hn::CountTrue(D(), mask_); }
  // The other lanes of either result are unspecified.
  HWY_INLINE hn::Vec<D> Pack(hn::Vec<D> lanes) const { return hn::Compress(lanes, mask_); }
  HWY_INLINE hn::Vec<D> Unpack(hn::Vec<D> lanes) const { return hn::Expand(lanes, mask_); }

 private:
  hn::Mask<D> mask_;
};

template <typename D>
class ChosenLanes<D, false> {
 public:
  HWY_INLINE explicit ChosenLanes(hn::Mask<D> mask)
      : moves_(kMoves[hn::BitsFromMask(D(), mask)]),
        pack_(Load(moves_.pack)),
        unpack_(Load(moves_.unpack)) {}

  HWY_INLINE size_t count() const { return moves_.count; }
  HWY_INLINE hn::Vec<D> Pack(hn::Vec<D> lanes) const { return hn::TableLookupLanes(lanes, pack_); }
  HWY_INLINE hn::Vec<D> Unpack(hn::Vec<D> lanes) const {
    return hn::TableLookupLanes(lanes, unpack_);
  }

 private:
  static constexpr size_t kWidth = hn::MaxLanes(D());
  using Indices = decltype(hn::SetTableIndices(D(), static_cast<const int32_t*>(nullptr)));

  struct Moves {
    uint8_t pack[kWidth];
    uint8_t unpack[kWidth];
    uint8_t count;
  };

  static constexpr auto kMoves = [] {
    std::array<Moves, 1 << kWidth> all{};
    for (size_t bits = 0; bits < all.size(); ++bits) {
      Moves& moves = all[bits];
      for (size_t lane = 0; lane < kWidth; ++lane) {
        if ((bits >> lane & 1) == 0) continue;
        moves.unpack[lane] = moves.count;
        moves.pack[moves.count++] = lane;
      }
    }
    return all;
  }();

  static HWY_INLINE Indices Load(const uint8_t* lanes) {
    const hn::RebindToSigned<D> ints;
    return hn::IndicesFromVec(D(), hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, D>(), lanes)));
  }

  const Moves& moves_;
  Indices pack_;
  Indices unpack_;
};
