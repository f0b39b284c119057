#include "client/cli/quality_text.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "client/cli/printer.h"

namespace understory::cli {

Figures QualityFigures(const v1::Quality& quality, const v1::Model& model) {
  Figures figures;
  for (int i = 0; i < std::min(quality.decision_shares_size(), model.classes_size()); ++i) {
    figures.emplace_back("share of " + model.classes(i), quality.decision_shares(i));
  }
  for (int i = 0; i < quality.mean_prediction_size(); ++i) {
    figures.emplace_back(
        model.outputs() == 1 ? "mean prediction" : "mean of " + OutputName(model, i),
        quality.mean_prediction(i));
  }
  if (quality.has_mean_score()) figures.emplace_back("mean score", quality.mean_score());
  if (quality.has_auc()) figures.emplace_back("auc", quality.auc());
  if (quality.has_log_loss()) figures.emplace_back("log_loss", quality.log_loss());
  if (quality.has_rmse()) figures.emplace_back("rmse", quality.rmse());
  if (quality.has_accuracy()) figures.emplace_back("accuracy", quality.accuracy());
  double gap = 0;
  for (const v1::Quality::Bin& bin : quality.calibration()) {
    gap += bin.share() * std::abs(bin.predicted() - bin.observed());
  }
  if (!quality.calibration().empty()) figures.emplace_back("calibration error", gap);
  return figures;
}

std::string GroupName(const std::string& group) { return group.empty() ? "(missing)" : group; }

void DrawFigures(const std::vector<std::pair<std::string, Figures>>& columns,
                 const Terminal& terminal, std::string& out) {
  constexpr int kNameWidth = 24;
  int width = 11;
  std::vector<std::string> names;
  for (const auto& [heading, figures] : columns) {
    width = std::clamp(WidthOf(heading), width, 26);
    for (const auto& [name, value] : figures) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  // An even count keeps two versions side by side.
  const size_t at_once = std::max((terminal.width - kNameWidth - 2) / (width + 2) / 2 * 2, 2);
  for (size_t first = 0; first < columns.size(); first += at_once) {
    const auto block = std::span(columns).subspan(first, std::min(at_once, columns.size() - first));
    std::string line(2 + kNameWidth, ' ');
    for (const auto& [heading, figures] : block) line += "  " + Fit(heading, width);
    const auto end_line = [&] { return line.erase(line.find_last_not_of(' ') + 1) + "\n"; };
    out += "\n" + terminal.Paint("1", end_line());
    for (const std::string& name : names) {
      line = "  " + Fit(name, kNameWidth);
      for (const auto& [heading, figures] : block) {
        const auto found = std::ranges::find(figures, name, &Figures::value_type::first);
        const int digits =
            found != figures.end() && found->second == std::round(found->second) ? 12 : 4;
        line += "  " +
                Fit(found == figures.end() ? "-" : absl::StrFormat("%.*g", digits, found->second),
                    width);
      }
      out += end_line();
    }
  }
}

}  // namespace understory::cli
