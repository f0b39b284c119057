#include "models/base/text.h"

#include <cmath>

#include "models/base/testing.h"

namespace understory {
namespace {

TEST(ParseDouble, ReadsTheWholeTextOrNothing) {
  EXPECT_EQ(ParseDouble("+1.5e3"), 1500);
  EXPECT_EQ(ParseDouble("-inf"), -INFINITY);
  EXPECT_EQ(ParseDouble("1e999"), INFINITY);
  for (const char* text : {"", "4o", "1,5", "+-1", "0x10", "1 2", "+"}) {
    EXPECT_EQ(ParseDouble(text), std::nullopt) << text;
  }
}

TEST(ParseInteger, KeepsWideIdsExact) {
  EXPECT_EQ(ParseInteger("9007199254740993"), 9007199254740993);
  EXPECT_EQ(ParseInteger("-7.00"), -7);
  EXPECT_EQ(ParseInteger("7.5"), std::nullopt);
  EXPECT_EQ(ParseInteger("9223372036854775808"), std::nullopt);
}

TEST(Printable, EscapesWhatWouldDriveATerminal) {
  EXPECT_EQ(Printable("S\xc3\xa3o\x1b[2J\n\xc2\x9b\xff"),
            "S\xc3\xa3o\\u001b[2J\\u000a\\u009b\\xff");
}

TEST(Quote, CutsLongTextBetweenCharacters) {
  EXPECT_EQ(Quote("a\"b"), R"("a\"b")");
  EXPECT_EQ(Quote(std::string(79, 'a') + "\xc3\xa3"), "\"" + std::string(79, 'a') + "\"...");
}

}  // namespace
}  // namespace understory
