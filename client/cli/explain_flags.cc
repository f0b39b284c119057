// The flags that say what to explain, which reasons to give, and what may vary.
#include "client/cli/flags.h"

namespace understory::cli {

void AddExplaining(CLI::App& app, Command& command) {
  ExplainFlags& flags = command.explain;
  app.add_option("--top", flags.top, "How many columns a table shows, or how many reasons to give")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""));
  Heading(app, "What to explain");
  AddChoice(app, "--method", {{"path", 1}, {"interventional", 2}}, flags.method,
            "How a column is left out: by the trees' own counts (path), or by background rows "
            "(interventional, the default if there is a background)");
  CLI::Option* background = AddText(app, "--background", flags.background, "ROWS|NAME",
                                    "Explain each row's difference from these rows: a file, or the "
                                    "name of a background in the bundle");
  AddNumber(app, "--background-sample", flags.background_sample, 1, UINT32_MAX,
            "Use only this many background rows, picked by --seed")
      ->needs(background);
  AddText(app, "--background-weight", flags.background_weight, "COLUMN",
          "The column that weights each background row")
      ->needs(background);
  AddChoice(app, "--unit",
            {{"margin", 1}, {"prediction", 2}, {"log_loss", 3}, {"points", 4}, {"factor", 5}},
            flags.unit, "What contributions add up to");
  AddText(app, "--label", command.label, "COLUMN", "Each row's true value");
  AddText(app, "--grouping", flags.grouping, "NAME",
          "What gets a contribution: columns, features, or a grouping that the bundle names");
  app.add_flag("--sparse", flags.sparse, "Leave out the columns that no tree uses");
  CLI::Option* pairs = AddChoice(app, "--interactions", {{"shapley", 1}, {"taylor", 2}},
                                 flags.interactions, "Also give what each pair of columns adds");
  AddNumber(app, "--top-pairs", flags.top_pairs, 1, UINT32_MAX,
            "Give only this many pairs, the strongest")
      ->needs(pairs);
  AddList(app, "--pair-outputs", flags.pair_outputs,
          "Give pairs only for these outputs, counted from 0")
      ->needs(pairs);
}

void AddReasons(CLI::App& app, ExplainFlags& flags) {
  Heading(app, "Reason codes");
  CLI::Option* reasons = app.add_flag("--reasons", flags.reasons,
                                      "Give the strongest few reasons for each row's outcome")
                             ->excludes("--interactions");
  AddText(app, "--outcome", flags.outcome, "CLASS",
          "Give reasons for this class, in place of the predicted one")
      ->needs(reasons);
  AddChoice(app, "--direction", {{"toward", 1}, {"away", 2}}, flags.direction,
            "Reasons for the outcome, the default, or against it")
      ->needs(reasons);
  AddList(app, "--exclude", flags.exclude, "Columns that must not be reasons")->needs(reasons);
  app.add_option("--min-size", flags.min_size, "The smallest contribution that counts as a reason")
      ->type_name("N")
      ->needs(reasons);
}

void AddByColumn(CLI::App& app, const std::string& flag, std::vector<std::string>& settings,
                 const std::string& form, const std::string& help) {
  app.add_option(flag, settings, help)->type_name("COLUMN=" + form)->allow_extra_args(false);
}

void AddVary(CLI::App& app, VaryFlags& flags, const std::string& help) {
  Heading(app, "What may vary");
  AddList(app, "--vary", flags.columns, help);
  AddByColumn(app, "--min", flags.mins, "VALUE", "A column's least value");
  AddByColumn(app, "--max", flags.maxes, "VALUE", "A column's greatest value");
  AddByColumn(app, "--categories", flags.categories, "A,B,...",
              "The only categories that a column may take");
}

void AddRecourse(CLI::App& app, Command& command) {
  RecourseFlags& goal = command.recourse;
  Heading(app, "The goal");
  AddText(app, "--to", goal.to, "CLASS", "The decision to reach");
  app.add_option("--min-score", goal.min_score, "Reach at least this score")->type_name("N");
  app.add_option("--max-score", goal.max_score, "Reach at most this score")->type_name("N");
  app.add_option("--min-prediction", goal.min_prediction, "Reach at least this prediction")
      ->type_name("N");
  app.add_option("--max-prediction", goal.max_prediction, "Reach at most this prediction")
      ->type_name("N");
  app.add_option("--output", goal.output, "Which of several predictions, from 0")->type_name("N");
  VaryFlags& flags = command.vary;
  AddVary(app, flags, "The columns that may change; by default, those of the owner's policy");
  AddList(app, "--up", flags.up, "Columns that may only rise");
  AddList(app, "--down", flags.down, "Columns that may only fall");
  AddByColumn(app, "--step", flags.steps, "N", "New values are multiples of this");
  AddByColumn(app, "--cost", flags.costs, "N",
              "The cost of changing a category, or of moving a number by its spread");
  AddByColumn(app, "--spread", flags.spreads, "N",
              "The distance that a column's cost is for; by default, its spread in training");
  Heading(app, "The search");
  app.add_option("--alternatives", goal.alternatives,
                 "How many other ways to look for; 2 by default")
      ->type_name("N");
  app.add_option("--seconds", goal.seconds, "How long to search for one row; 1 by default")
      ->type_name("N");
}

}  // namespace understory::cli
