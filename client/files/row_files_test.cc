#include "client/files/row_files.h"

#include <zlib.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "models/base/files.h"
#include "models/base/scratch_folder.h"
#include "models/base/status.h"
#include "models/base/testing.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kCsv =
    "id,city,age\r\n1,Oslo,39.5\r\n2,\"Li,\"\"m\"\"\na\",NA\r\n3,,-7\r\n";
constexpr std::string_view kJsonLines =
    "{\"age\":39.5,\"city\":\"Oslo\"}\n{\"city\":\"K\\u00f6ln\",\"age\":null,\"id\":[1,{}]}\n";
constexpr std::string_view kJsonArray =
    R"([{"age":true,"city":null}, {"age":"1e3","city":"Lima"}])";
constexpr std::string_view kLibsvm = "1 qid:4 1:2 0:39.5 # A remark.\n0 1:1\n\n1 0:-7\n";

// Little-endian, with a byte-order mark.
std::string Utf16(std::string_view latin1) {
  std::string bytes = "\xff\xfe";
  for (const char letter : latin1) {
    bytes += letter;
    bytes += '\0';
  }
  return bytes;
}

std::string Gzip(std::string_view text) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "text.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  EXPECT_EQ(gzclose(file), Z_OK);
  return Must(ReadFile(path));
}

// Each row as "age|city", with nothing for a missing cell. Throws if the batch is malformed.
void AppendRows(const v1::Batch& batch, std::vector<std::string>& rows) {
  std::vector<Cells> views;
  for (const v1::Column& column : batch.columns()) {
    views.push_back(Must(ViewColumn(column, batch.rows(), /*first_row=*/0)));
  }
  for (const v1::Block& block : batch.blocks()) {
    views.push_back(Must(ViewBlock(block, batch.rows(), 0, /*absent_is_zero=*/false)));
  }
  for (uint32_t row = 0; row < batch.rows(); ++row) {
    std::vector<std::string> cells;
    for (const Cells& view : views) {
      for (uint32_t i = 0; i < view.width; ++i) cells.push_back(CellText(view, row, i));
    }
    EXPECT_EQ(cells.size(), 2u);
    rows.push_back(absl::StrJoin(cells, "|"));
  }
}

// Reads files for a model that takes a number, "age", and a category, "city".
class RowFilesTest : public ::testing::Test {
 protected:
  RowFilesTest() {
    v1::ColumnInfo& age = *model_.add_columns();
    age.set_name("age");
    age.set_kind(v1::ColumnInfo::KIND_NUMBER);
    v1::ColumnInfo& city = *model_.add_columns();
    city.set_name("city");
    city.set_kind(v1::ColumnInfo::KIND_CATEGORY);
    for (const char* name : {"Oslo", "Lima", "Köln"}) city.mutable_vocabulary()->add_texts(name);
  }

  // The files are named rows0, rows1 and so on.
  RowFiles Open(const std::vector<std::string_view>& contents, const FileOptions& options = {}) {
    std::vector<std::string> paths(contents.size());
    for (size_t i = 0; i < contents.size(); ++i) {
      const std::string name = "rows" + std::to_string(i);
      std::filesystem::remove(folder_.path() / name);  // Faster than overwriting it.
      paths[i] = folder_.Write(name, contents[i]).string();
    }
    return RowFiles(paths, model_, options, [this](const std::string& note) { notes_ += note; });
  }

  absl::StatusOr<std::vector<std::string>> Read(std::string_view contents,
                                                const FileOptions& options = {}) {
    RowFiles files = Open({contents}, options);
    std::vector<std::string> rows;
    for (v1::Batch batch;;) {
      ASSIGN_OR_RETURN(const bool more, files.Next(batch));
      if (!more) return rows;
      AppendRows(batch, rows);
    }
  }

  const std::string& notes() const { return notes_; }
  v1::Model& model() { return model_; }

 private:
  ScratchFolder folder_;
  v1::Model model_;
  std::string notes_;
};

TEST_F(RowFilesTest, ReadsTablesByTheirHeaders) {
  EXPECT_THAT(Must(Read(kCsv)), ElementsAre("39.5|Oslo", "|Li,\"m\"\na", "-7|"));
  EXPECT_THAT(Must(Read("City\tAGE\r Lima \t2\r")), ElementsAre("2|Lima"));
  EXPECT_EQ(notes(), "");
  EXPECT_THAT(Must(Read("Title\nage;city\n39,5;Oslo\n;\n")), ElementsAre("39.5|Oslo"));
  EXPECT_THAT(notes(), HasSubstr("the lines above the header on line 2 are skipped"));
  EXPECT_THAT(notes(), HasSubstr("line 4 is an empty row"));
}

TEST_F(RowFilesTest, ReadsTablesWithoutHeaders) {
  EXPECT_THAT(Must(Read("39,Oslo\n7,Lima\n")), ElementsAre("39|Oslo", "7|Lima"));
  EXPECT_THAT(notes(), HasSubstr("it has no header"));
  EXPECT_THAT(Must(Read("Oslo,1,39\n", {.columns = {"city", "-", "age"}})), ElementsAre("39|Oslo"));
}

TEST_F(RowFilesTest, RefusesToKeepAColumnThatOnlyTheHeaderHas) {
  model().set_positional(true);
  EXPECT_THAT(Must(Read("a,b,id\n39,Oslo,1\n7,Lima,2\n", {.keep = {"id"}})),
              ElementsAre("39|Oslo", "7|Lima"));
  EXPECT_REFUSED(Read("a,b,id\n39,Oslo\n7,Lima\n", {.keep = {"id"}}),
                 "its header has 3 cells but its rows have 2");
}

TEST_F(RowFilesTest, ReadsJsonAndLibsvm) {
  EXPECT_THAT(Must(Read(kJsonLines)), ElementsAre("39.5|Oslo", "|Köln"));
  EXPECT_THAT(Must(Read(kJsonArray)), ElementsAre("1|", "1000|Lima"));
  EXPECT_THAT(Must(Read(kLibsvm)), ElementsAre("39.5|2", "|1", "-7|"));
}

TEST_F(RowFilesTest, UnpacksAndDecodes) {
  constexpr std::string_view kLatin1 = "age,city\n7,K\xf6ln\n";
  EXPECT_EQ(Must(Read(Gzip(kCsv))), Must(Read(kCsv)));
  EXPECT_THAT(Must(Read("\xef\xbb\xbf\"age\",city\n7,Köln\n")), ElementsAre("7|Köln"));
  EXPECT_THAT(Must(Read(Utf16(kLatin1))), ElementsAre("7|Köln"));
  EXPECT_THAT(Must(Read(kLatin1, {.encoding = "Windows-1252"})), ElementsAre("7|Köln"));
  EXPECT_REFUSED(Read(kLatin1), "line 2 is not valid UTF-8");
  EXPECT_REFUSED(Read(kLatin1, {.encoding = "runes"}), "cannot convert from the encoding");
  EXPECT_REFUSED(Read(Gzip(kCsv).substr(0, 30)), "its gzip data is truncated or damaged");
  EXPECT_REFUSED(Read("PK\3\4xl/workbook.xml"), "it is an Excel workbook");
}

TEST_F(RowFilesTest, TellsTheFirstFilesColumnNames) {
  EXPECT_THAT(Must(Open({kCsv}).ColumnNames()), ElementsAre("id", "city", "age"));
  EXPECT_THAT(Must(Open({kJsonArray}).ColumnNames()), ElementsAre("age", "city"));
  EXPECT_REFUSED(Open({kLibsvm}).ColumnNames(), "LIBSVM has no names");
}

TEST_F(RowFilesTest, GivesEveryRowBeforeAnErrorAndNamesItsFileAndLine) {
  RowFiles files = Open({kJsonLines, "age,city\n1,Lima\n4o,Oslo\n"}, {.batch_bytes = 1});
  std::vector<std::string> rows;
  v1::Batch batch;
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(Must(files.Next(batch)));
    AppendRows(batch, rows);
  }
  EXPECT_THAT(rows, ElementsAre("39.5|Oslo", "|Köln", "1|Lima"));
  EXPECT_REFUSED(files.Next(batch), "rows1: line 3: column \"age\": \"4o\" is not a number");
}

TEST_F(RowFilesTest, NamesWhatIsWrongInARow) {
  EXPECT_REFUSED(Read("age,town\n1,Oslo\n"), "lacks 1 column that the model needs: \"city\"");
  EXPECT_REFUSED(Read("age,city,age\n1,Oslo,2\n"), "column \"age\" appears twice");
  EXPECT_REFUSED(Read("age,city\n1,Oslo,2\n"), "line 2: it has 3 cells where 2 are expected");
  EXPECT_REFUSED(Read("age,city\n1,\"Oslo\n2,Lima\n"), "line 2: a quote is never closed");
  EXPECT_REFUSED(Read("age;city\n1,234;Oslo\n"), "could be a fraction or thousands");
  EXPECT_REFUSED(Read(R"({"age":[1],"city":"Oslo"})"), "a cell cannot be a list or an object");
  EXPECT_REFUSED(Read(R"([{"age":1,"city":"Oslo"})"), "its array is never closed");
  EXPECT_REFUSED(Read("1 0:1 2:1\n"), "line 1: index 2 is outside the model's 2 columns");
  EXPECT_REFUSED(Read("1 0:1 0:2\n"), "index 0 appears twice");
}

TEST_F(RowFilesTest, GivesWellFormedBatchesOrNamesTheFileWhenItIsDamaged) {
  for (const std::string& valid :
       {std::string(kCsv), std::string(kJsonLines), std::string(kJsonArray), std::string(kLibsvm),
        Gzip(kCsv), Utf16("age\tcity\n39,5\tOslo\n")}) {
    SCOPED_TRACE(::testing::PrintToString(valid));
    int accepted = 0;
    int refused = 0;
    for (const std::string& copy : DamagedCopies(valid)) {
      const absl::StatusOr<std::vector<std::string>> rows = Read(copy);
      if (!rows.ok()) {
        ++refused;
        EXPECT_REFUSED(rows, "rows0: ");
      } else if (!rows->empty()) {
        ++accepted;
      }
    }
    EXPECT_GT(accepted, 0);
    EXPECT_GT(refused, 0);
  }
}

}  // namespace
}  // namespace understory
