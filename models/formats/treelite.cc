// Reads a Treelite v4 checkpoint, which is how scikit-learn models arrive. The file is a sequence
// of little-endian scalars and arrays. Each array is preceded by its length as a uint64.
#include <algorithm>
#include <numbers>
#include <optional>
#include <utility>

#include "models/base/text.h"
#include "models/formats/readers.h"

namespace understory {
namespace {

enum Task : uint8_t { kBinary, kRegression, kMulticlass, kRanking, kIsolation };
enum NodeType : int8_t { kLeaf, kNumerical, kCategorical };
enum Comparison : int8_t { kLess = 2, kLessOrEqual, kGreater, kGreaterOrEqual };
enum FloatType : uint8_t { kFloat32 = 2, kFloat64 };

// Reads the file in order. Past its end everything reads as zero or empty, and `truncated` is set.
class CheckpointInput {
 public:
  explicit CheckpointInput(std::string_view bytes) : rest_(bytes) {}

  template <typename T>
  T Scalar() {
    const std::string_view bytes = Take(1, sizeof(T));
    return bytes.empty() ? T{} : LoadAt<T>(bytes.data(), 0);
  }

  template <typename Stored, typename T = Stored>
  std::vector<T> Array() {
    const std::string_view bytes = Take(Scalar<uint64_t>(), sizeof(Stored));
    std::vector<T> values(bytes.size() / sizeof(Stored));
    for (size_t i = 0; i < values.size(); ++i) values[i] = LoadAt<Stored>(bytes.data(), i);
    return values;
  }

  std::vector<double> Reals(bool float32) {
    return float32 ? Array<float, double>() : Array<double>();
  }
  std::string_view Text() { return Take(Scalar<uint64_t>(), 1); }

  // Later minor versions may add fields, each with a name, an element size and a length. None is
  // known, so any is an error.
  void ReadExtensions() {
    for (auto count = Scalar<int32_t>(); count > 0 && !truncated_; --count) {
      extension_ = Text();
      const auto size = Scalar<uint64_t>();
      Take(Scalar<uint64_t>(), size);
    }
  }

  absl::Status status() const {
    if (!truncated_ && !extension_) return absl::OkStatus();
    if (!truncated_) {
      return Invalid("the checkpoint has the field ", Quote(*extension_), kUnknownToReader);
    }
    return Invalid("the checkpoint ends in the middle, so it is truncated; copy or save it again");
  }

 private:
  std::string_view Take(uint64_t count, uint64_t size) {
    truncated_ = truncated_ || (size != 0 && count > rest_.size() / size);
    if (truncated_) return {};
    const std::string_view taken = rest_.substr(0, count * size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool truncated_ = false;
  std::optional<std::string_view> extension_;
};

// One tree's arrays, read in the file's order as they are initialised.
struct StoredTree {
  StoredTree(CheckpointInput& input, bool has_float32) : in(input), float32(has_float32) {
    in.ReadExtensions();
    in.ReadExtensions();
  }

  bool has_weights() const {
    return !weights.empty() && !weight_present.empty() && weight_present[0];
  }
  bool has_counts() const { return !counts.empty() && !count_present.empty() && count_present[0]; }

  CheckpointInput& in;
  bool float32;
  int32_t size = in.Scalar<int32_t>();
  uint8_t has_categories = in.Scalar<uint8_t>();
  std::vector<int8_t> types = in.Array<int8_t>();
  std::vector<int32_t> left = in.Array<int32_t>();
  std::vector<int32_t> right = in.Array<int32_t>();
  std::vector<int32_t> features = in.Array<int32_t>();
  std::vector<uint8_t> missing_left = in.Array<uint8_t>();
  std::vector<double> values = in.Reals(float32);
  std::vector<double> thresholds = in.Reals(float32);
  std::vector<int8_t> comparisons = in.Array<int8_t>();
  std::vector<uint8_t> listed_go_right = in.Array<uint8_t>();
  std::vector<double> vectors = in.Reals(float32);
  std::vector<uint64_t> vector_begin = in.Array<uint64_t>();
  std::vector<uint64_t> vector_end = in.Array<uint64_t>();
  std::vector<uint32_t> categories = in.Array<uint32_t>();
  std::vector<uint64_t> category_begin = in.Array<uint64_t>();
  std::vector<uint64_t> category_end = in.Array<uint64_t>();
  std::vector<double> counts = in.Array<uint64_t, double>();
  std::vector<uint8_t> count_present = in.Array<uint8_t>();
  std::vector<double> weights = in.Array<double>();
  std::vector<uint8_t> weight_present = in.Array<uint8_t>();
  std::vector<double> gains = in.Array<double>();
  std::vector<uint8_t> gain_present = in.Array<uint8_t>();
};

// Appends all[begin, end) to `out`. `unclaimed` limits the total, in case nodes' ranges overlap.
template <typename T>
absl::Status AppendRange(const std::vector<T>& all, uint64_t begin, uint64_t end,
                         uint64_t& unclaimed, std::vector<T>& out) {
  if (begin > end || end > all.size() || end - begin > unclaimed) {
    return Invalid("its list of values or categories is out of range");
  }
  unclaimed -= end - begin;
  out.insert(out.end(), all.begin() + begin, all.begin() + end);
  return absl::OkStatus();
}

absl::Status ReadLeaf(const StoredTree& stored, size_t i, uint64_t& unclaimed, Tree& tree) {
  const size_t before = tree.values.size();
  tree.nodes[i].index = before / tree.outputs;
  RETURN_IF_ERROR(AppendRange(stored.vectors, stored.vector_begin[i], stored.vector_end[i],
                              unclaimed, tree.values));
  if (tree.values.size() == before) tree.values.push_back(stored.values[i]);
  if (tree.values.size() == before + tree.outputs) return absl::OkStatus();
  return Invalid("it has ", Count(tree.values.size() - before, "value"), " for ",
                 Count(tree.outputs, "output"));
}

absl::Status ReadSplit(const StoredTree& stored, size_t i, uint64_t& unclaimed, Tree& tree) {
  Node& node = tree.nodes[i];
  if (stored.left[i] < 0 || stored.right[i] < 0) return Invalid("a child is out of range");
  bool swapped = stored.listed_go_right[i];
  if (stored.types[i] == kCategorical) {
    node.test = Node::Test::kInSet;
    node.index = tree.sets.size();
    RETURN_IF_ERROR(AppendRange(stored.categories, stored.category_begin[i], stored.category_end[i],
                                unclaimed, tree.sets.emplace_back()));
  } else {
    const int8_t comparison = stored.comparisons[i];
    if (stored.types[i] != kNumerical || comparison < kLess || comparison > kGreaterOrEqual) {
      return Invalid("its test is none of <, <=, >, >= and a list of categories");
    }
    swapped = comparison >= kGreater;
    node.test = comparison == kLess || comparison == kGreaterOrEqual ? Node::Test::kLess
                                                                     : Node::Test::kLessOrEqual;
    node.threshold = stored.thresholds[i];
  }
  node.left = swapped ? stored.right[i] : stored.left[i];
  node.right = swapped ? stored.left[i] : stored.right[i];
  node.feature = stored.features[i];
  node.missing_left = (stored.missing_left[i] != 0) != swapped;
  return absl::OkStatus();
}

absl::Status ReadNodes(const StoredTree& stored, Tree& tree) {
  const std::vector<double>& covers = stored.has_weights() ? stored.weights : stored.counts;
  for (const size_t size :
       {stored.types.size(), stored.left.size(), stored.right.size(), stored.features.size(),
        stored.missing_left.size(), stored.values.size(), stored.thresholds.size(),
        stored.comparisons.size(), stored.listed_go_right.size(), stored.vector_begin.size(),
        stored.vector_end.size(), stored.category_begin.size(), stored.category_end.size(),
        covers.empty() ? stored.types.size() : covers.size()}) {
    if (std::cmp_not_equal(size, stored.size)) {
      return Invalid("an array has ", Count(size, "value"), " for ", Count(stored.size, "node"));
    }
  }
  tree.nodes.resize(stored.size);
  uint64_t vectors = stored.vectors.size();
  uint64_t categories = stored.categories.size();
  for (size_t i = 0; i < tree.nodes.size(); ++i) {
    tree.nodes[i].cover = covers.empty() ? 0 : covers[i];
    RETURN_IF_ERROR(At(stored.types[i] == kLeaf ? ReadLeaf(stored, i, vectors, tree)
                                                : ReadSplit(stored, i, categories, tree),
                       "node ", i));
  }
  return absl::OkStatus();
}

// Outputs are numbered [target][class], and -1 stands for all targets or all classes.
absl::Status SetOutputs(int32_t target, int32_t class_id, int32_t targets, int32_t classes,
                        Tree& tree) {
  if (target < -1 || target >= targets || class_id < -1 || class_id >= classes) {
    return Invalid("its target or class is out of range");
  }
  if (target == -1 && class_id != -1 && targets > 1 && classes > 1) {
    return Invalid("it serves one class of several targets, which is not supported");
  }
  tree.first_output = std::max(target, 0) * classes + std::max(class_id, 0);
  tree.outputs = (target == -1 ? targets : 1) * (class_id == -1 ? classes : 1);
  return absl::OkStatus();
}

// Whether missing values go left at every split, and there are too many splits for it to be chance.
bool AllGoLeft(const std::vector<Tree>& trees) {
  constexpr int64_t kFewestSplits = 32;
  int64_t splits = 0;
  for (const Tree& tree : trees) {
    for (const Node& node : tree.nodes) {
      if (node.is_leaf()) continue;
      if (!node.missing_left) return false;
      ++splits;
    }
  }
  return splits >= kFewestSplits;
}

absl::StatusOr<Link> LinkOf(std::string_view name, double alpha, double ratio, int32_t targets) {
  if (name == "identity" || name == "identity_multiclass") return Link{kIdentity};
  if (name == "sigmoid" || name == "multiclass_ova") return Link{kSigmoid, alpha};
  if (name == "softmax" && targets == 1) return Link{kSoftmax};
  if (name == "exponential") return Link{kExp};
  if (name == "exponential_standard_ratio") return Link{kExp, -std::numbers::ln2 / ratio};
  if (name == "logarithm_one_plus_exp") return Link{kSoftplus};
  if (name == "signed_square") return Link{kSignedSquare};
  if (name == "hinge") return Link{kStep};
  return Invalid("the postprocessor ", Quote(name), " is an unknown objective for ",
                 Count(targets, "target"));
}

// The file does not say whether its library rounded features to float32. XGBoost does, and has
// float32 thresholds. So does scikit-learn, whose trees have both sample weights and counts, except
// in histogram boosting, which has only counts and like LightGBM does not round.
void SetWidth(const ReadOptions& options, bool rounds_features, ForestSpec& spec,
              ModelFacts& facts) {
  spec.reading.float32 = options.float32_features.value_or(rounds_features);
  facts.notes.push_back(absl::StrCat(
      "compares features as float", spec.reading.float32 ? 32 : 64,
      options.float32_features ? ", as serving.json says"
                               : " by default; set feature_width in serving.json to change that"));
}

}  // namespace

absl::StatusOr<Model> ReadTreelite(std::string_view bytes, const ReadOptions& options) {
  CheckpointInput in(bytes);
  const int32_t version[] = {in.Scalar<int32_t>(), in.Scalar<int32_t>(), in.Scalar<int32_t>()};
  if (version[0] != 4) {
    return Invalid("this is a Treelite v", version[0],
                   " checkpoint, and only v4 is read; convert it with "
                   "Treelite 4: treelite.Model.deserialize(path).serialize(\"model.tl\")");
  }
  const auto threshold_type = in.Scalar<uint8_t>();
  const auto leaf_type = in.Scalar<uint8_t>();
  const auto trees = in.Scalar<uint64_t>();
  ForestSpec spec{.features = in.Scalar<int32_t>()};
  const auto task = in.Scalar<uint8_t>();
  spec.average = in.Scalar<uint8_t>() != 0;
  const auto targets = in.Scalar<int32_t>();
  const std::vector<int32_t> class_counts = in.Array<int32_t>();
  in.Array<int32_t>();  // The leaves' shape, which follows from the next two.
  const std::vector<int32_t> tree_targets = in.Array<int32_t>();
  const std::vector<int32_t> tree_classes = in.Array<int32_t>();
  const std::string_view postprocessor = in.Text();
  const auto alpha = in.Scalar<float>();
  const auto ratio = in.Scalar<float>();
  spec.intercepts = in.Array<double>();
  in.Text();  // Attributes.
  in.ReadExtensions();
  RETURN_IF_ERROR(in.status());

  const int32_t classes = class_counts.empty() ? 0 : std::ranges::max(class_counts);
  if (leaf_type != threshold_type || (leaf_type != kFloat32 && leaf_type != kFloat64) ||
      task > kIsolation || std::ssize(class_counts) != targets || classes < 1 ||
      int64_t{targets} * classes > kMaxOutputs ||
      std::ssize(spec.intercepts) != int64_t{targets} * classes || tree_targets.size() != trees ||
      tree_classes.size() != trees) {
    return Invalid("the checkpoint's header is malformed: its types or counts do not agree");
  }
  constexpr const char* kTasks[] = {"binary", "regression", "multiclass", "ranking",
                                    "isolation forest"};
  ModelFacts facts{.library = absl::StrCat("Treelite 4.", version[1], ".", version[2]),
                   .objective = kTasks[task]};
  if ((task == kBinary || task == kMulticlass) && targets == 1) {
    facts.classes = NumberedClasses(classes);
  }
  ASSIGN_OR_RETURN(spec.link, LinkOf(postprocessor, alpha, ratio, targets));
  facts.class_shares = spec.average && spec.link.kind == kIdentity;
  if (task == kBinary && spec.link.kind == kIdentity && !spec.average) facts.threshold = 0;

  const bool float32 = leaf_type == kFloat32;
  bool rounds_features = float32;
  for (size_t i = 0; i < trees; ++i) {
    const StoredTree stored(in, float32);
    RETURN_IF_ERROR(in.status());
    Tree& tree = spec.trees.emplace_back();
    RETURN_IF_ERROR(
        At(SetOutputs(tree_targets[i], tree_classes[i], targets, classes, tree), "tree ", i));
    RETURN_IF_ERROR(At(ReadNodes(stored, tree), "tree ", i));
    rounds_features =
        rounds_features || (stored.has_weights() && stored.has_counts() && stored.size > 1);
    if (stored.size > 1 && !stored.has_weights() && !stored.has_counts()) {
      facts.unexplainable = "its trees were saved without covers (sum_hess or data_count)";
    }
  }
  SetWidth(options, rounds_features, spec, facts);
  // The libraries that round also refuse infinity.
  spec.reading.finite = rounds_features && task != kIsolation;
  const bool lost_directions = version[1] < 8 && spec.average && !float32 && AllGoLeft(spec.trees);
  if (lost_directions) {
    facts.notes.emplace_back(
        "rejects missing values, since Treelite before 4.8 does not keep the way that they go; "
        "export it from Python");
  }
  ASSIGN_OR_RETURN(Forest forest, CreateForest(std::move(spec), options));

  SchemaSpec columns{.columns = std::vector<Column>(forest.features()),
                     .positional = true,
                     .absent_is_zero = !float32};
  MarkCodeColumns(forest, columns);
  for (Column& column : columns.columns) {
    if (lost_directions) column.rules.missing = Policy::kReject;
  }
  ASSIGN_OR_RETURN(Schema schema, Schema::Create(std::move(columns)));
  return Model{Program::Direct(std::move(schema)), std::move(forest), std::move(facts)};
}

}  // namespace understory
