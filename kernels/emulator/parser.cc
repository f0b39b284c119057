// Turns the text of one PTX entry into a Kernel.
#include <algorithm>
#include <cstdlib>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/emulator/machine.h"

namespace understory::emulator {
namespace {

using Words = std::vector<std::string_view>;

Words WordsOf(std::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t\n,|{}[]()=+"), absl::SkipEmpty());
}

// Reads 12, -1, 0x1f, or a float's bits as in 0f3F800000.
uint64_t ValueOf(std::string_view word) {
  const bool is_float = word.starts_with("0f") || word.starts_with("0d");
  return std::strtoull(word.data() + (is_float ? 2 : 0), nullptr, is_float ? 16 : 0);
}

// Sets each branch's `rejoin` to its immediate post-dominator, by the iteration of Cooper, Harvey
// and Kennedy on the reversed graph. Its root is the end of the code.
void FindRejoins(std::vector<Instruction>& code) {
  using enum Instruction::Flow;
  const auto end = static_cast<int32_t>(code.size());
  std::vector<std::vector<int32_t>> before(end + 1);
  std::vector<std::vector<int32_t>> after(end + 1);
  for (int32_t i = 0; i < end; ++i) {
    const bool leaves = code[i].flow == kBranch || code[i].flow == kExit;
    if (leaves) after[i].push_back(code[i].flow == kExit ? end : code[i].target);
    if (!leaves || code[i].guard >= 0) after[i].push_back(i + 1);
    for (const int32_t next : after[i]) before[next].push_back(i);
  }
  std::vector<int32_t> order;
  std::vector<int32_t> rank(end + 1, -1);
  const std::function<void(int32_t)> visit = [&](int32_t at) {
    if (std::exchange(rank[at], 0) >= 0) return;
    std::ranges::for_each(before[at], std::cref(visit));
    order.push_back(at);
  };
  visit(end);
  for (int32_t i = 0; i < std::ssize(order); ++i) rank[order[i]] = i;
  std::vector<int32_t> rejoin(end + 1, -1);
  rejoin[end] = end;
  for (bool changed = true; std::exchange(changed, false);) {
    for (auto at = order.rbegin() + 1; at != order.rend(); ++at) {
      int32_t common = -1;
      for (int32_t other : after[*at]) {
        if (rejoin[other] < 0) continue;
        while (common >= 0 && common != other) {
          int32_t& earlier = rank[common] < rank[other] ? common : other;
          earlier = rejoin[earlier];
        }
        common = other;
      }
      changed |= std::exchange(rejoin[*at], common) != common;
    }
  }
  for (int32_t i = 0; i < end; ++i) code[i].rejoin = rejoin[i];
}

class Parser {
 public:
  explicit Parser(std::string_view module) : module_(module) {
    for (int32_t i = 0; i < kernel_.registers; ++i) registers_[kSpecialRegisters[i]] = i;
    symbols_ = {{"%ctaid.y", 0}, {"%nctaid.y", 1}};
  }

  Kernel Parse(std::string_view parameters, std::string_view body) && {
    for (const std::string_view text : absl::StrSplit(parameters, ',', absl::SkipWhitespace())) {
      kernel_.parameters.push_back(Declare(Space::kParam, WordsOf(text)));
    }
    for (std::string_view line : absl::StrSplit(body, '\n')) {
      line = absl::StripAsciiWhitespace(line.substr(0, line.find("//")));
      if (line.ends_with(':')) {
        labels_[line.substr(0, line.size() - 1)] = kernel_.code.size();
      } else {
        for (const std::string_view statement : absl::StrSplit(line, ';')) Add(statement);
      }
    }
    for (const auto& [at, label] : branches_) kernel_.code[at].target = labels_.at(label);
    FindRejoins(kernel_.code);
    return std::move(kernel_);
  }

 private:
  // For ".param .u64 name", or ".shared .align 8 .b8 name 128".
  Kernel::Parameter Declare(Space space, const Words& words) {
    const bool is_array = words[1] == ".align";
    const uint32_t size = is_array ? ValueOf(words[5]) : ValueOf(words[1].substr(2)) / 8;
    const uint32_t alignment = is_array ? ValueOf(words[2]) : size;
    uint32_t& used = kernel_.bytes[static_cast<int>(space)];
    const uint32_t offset = (used + alignment - 1) / alignment * alignment;
    symbols_[is_array ? words[4] : words.back()] = offset;
    used = offset + size;
    return {offset, size};
  }

  void Add(std::string_view text) {
    const Words words = WordsOf(text);
    if (words.empty() || words[0] == ".pragma") return;
    if (words[0] == ".reg") {
      for (size_t i = 2; i < words.size(); ++i) {
        declared_.insert(words[i].substr(0, words[i].find('<')));
      }
      return;
    }
    if (words[0] == ".local" || words[0] == ".shared") {
      Declare(words[0] == ".local" ? Space::kLocal : Space::kShared, words);
      return;
    }
    Instruction instruction{.text = text};
    auto word = words.begin();
    if (word->starts_with('@')) {
      instruction.guard_is_negated = word->starts_with("@!");
      instruction.guard = Operand(word++->substr(1 + instruction.guard_is_negated), text);
    }
    const std::string_view opcode = *word++;
    for (; word != words.end(); ++word) {
      if (opcode.starts_with("bra")) {
        branches_.emplace_back(kernel_.code.size(), *word);
      } else if (*(word->data() - 1) == '+') {
        instruction.offset = ValueOf(*word);
      } else {
        instruction.operands.at(instruction.count++) = Operand(*word, text);
      }
    }
    const bool has_list =
        instruction.count > 0 && *((words.end() - instruction.count)->data() - 1) == '{';
    if (!Decode(opcode, has_list, instruction)) Fault("it does not know an instruction", text);
    kernel_.code.push_back(instruction);
    // A barrier's vote is known only once all the warps have reached it.
    if (opcode == "bar.red.or.pred" && Decode("result.pred", false, instruction)) {
      kernel_.code.push_back(instruction);
    }
  }

  int32_t Operand(std::string_view word, std::string_view text) {
    if (const auto found = registers_.find(word); found != registers_.end()) return found->second;
    const int32_t index = registers_[word] = kernel_.registers++;
    const std::string_view family = word.substr(0, word.find_last_not_of("0123456789") + 1);
    if (declared_.contains(word) || declared_.contains(family)) return index;
    if (absl::ascii_isdigit(word[0]) || word[0] == '-') {
      kernel_.constants.emplace_back(index, ValueOf(word));
    } else {
      kernel_.constants.emplace_back(
          index, symbols_.contains(word) ? symbols_[word] : Variable(word, text));
    }
    return index;
  }

  // The address of a variable that is declared outside the entry.
  uint64_t Variable(std::string_view name, std::string_view text) {
    const size_t at = module_.find(absl::StrCat(" .b8 ", name, "["));
    if (at == std::string_view::npos) Fault("it does not know an operand", text);
    const size_t start = module_.rfind('\n', at);
    const Words words = WordsOf(module_.substr(start, module_.find(';', at) - start));
    if (words[0] == ".extern") return kernel_.bytes[static_cast<int>(Space::kShared)];
    const uint64_t size = ValueOf(words[5]);
    const uint64_t address = Allocate(size);
    for (uint64_t i = 0; i < size; ++i) {
      *Locate(address + i, 1) = static_cast<char>(6 + i < words.size() ? ValueOf(words[6 + i]) : 0);
    }
    return address;
  }

  const std::string_view module_;
  Kernel kernel_;
  absl::flat_hash_set<std::string_view> declared_;  // Registers, or families such as %r.
  absl::flat_hash_map<std::string_view, int32_t> registers_;
  absl::flat_hash_map<std::string_view, uint64_t> symbols_;
  absl::flat_hash_map<std::string_view, int32_t> labels_;
  std::vector<std::pair<int32_t, std::string_view>> branches_;
};

}  // namespace

Kernel Kernel::Parse(std::string_view ptx, std::string_view name) {
  const size_t entry = ptx.find(absl::StrCat(".entry ", name, "("));
  if (entry == std::string_view::npos) Fault("a kernel has no PTX", name);
  const size_t parameters = ptx.find('(', entry) + 1;
  const size_t body = ptx.find("\n{", entry);
  // Inline assembly may also close a brace at the start of a line, but not after an empty one.
  return Parser(ptx).Parse(ptx.substr(parameters, ptx.find(')', entry) - parameters),
                           ptx.substr(body, ptx.find("\n\n}", body) - body));
}

}  // namespace understory::emulator
