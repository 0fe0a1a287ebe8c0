#include <gmock/gmock.h>

#include "analysis/reports/report.h"
#include "tests/helpers/temp_folder.h"

namespace npud::analysis {
namespace {

TEST(WriteHtml, ShowsEveryTextOfAProfileAsText) {
  const TempFolder folder;
  const std::string name = "vector<marker>";
  Report report{.title = name,
                .headlines = {name + "\n" + name},
                .tables = {{name, {name}, {Json::array({name})}}},
                .notes = {name},
                .links = {{0, 1, name, 1, 1, 1}},
                .differences_ms = {{name, 1}}};
  WriteHtml(folder / "page.html", report);
  const std::string page = folder.Read("page.html");
  EXPECT_THAT(page, testing::HasSubstr("vector&lt;marker&gt;"));
  EXPECT_EQ(page.find("<marker"), std::string::npos);
}

TEST(DraftFile, ReplacesTheFileOnlyWhenPublishedAndLeavesNothingElse) {
  const TempFolder folder;
  const std::string path = folder.Write("out.txt", "old");
  Report report;
  for (const bool publishes : {false, true}) {
    DraftFile draft(path);
    std::ofstream(draft.name()) << "new";
    EXPECT_EQ(folder.Read("out.txt"), "old");
    if (publishes) draft.Publish(report);
  }
  EXPECT_EQ(folder.Read("out.txt"), "new");
  EXPECT_EQ(report.files, std::vector{path});
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_THROW(WriteTextFile(path + "/below", "", report), Error);
}

}  // namespace
}  // namespace npud::analysis
