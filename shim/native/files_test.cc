#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "common/base/json_check.h"
#include "common/base/unique_fd.h"
#include "shim/native/output_folder.h"
#include "shim/native/resources.h"

namespace npud::shim {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

JsonCheck Check(const std::string& text, const std::vector<std::string>& prefixes = {}) {
  const UniqueFd file(memfd_create("json", 0));
  EXPECT_EQ(pwrite(file.get(), text.data(), text.size(), 0), static_cast<ssize_t>(text.size()));
  return CheckJson(file.get(), prefixes);
}

TEST(JsonCheck, AgreesWithALibraryOnDamagedText) {
  const std::string good =
      R"({"a": [0, -1.5e+1, true, null, "x\n\u00e9 训😀"], "b": {}, "c": false})";
  const std::string junk = "\"\\,:[]{}0-.e \n\x01\x80\xc0\xed\xf4";
  std::mt19937 random(7);
  int valid = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = good;
    text.replace(random() % text.size(), random() % 3, random() % 2, junk[random() % junk.size()]);
    ASSERT_EQ(Check(text).valid, nlohmann::json::accept(text)) << text;
    valid += Check(text).valid ? 1 : 0;
  }
  EXPECT_GT(valid, 500);
  EXPECT_LT(valid, 4500);
}

TEST(JsonCheck, CountsStringsAcrossReadsAndBoundsNesting) {
  std::string text = "[";
  for (int i = 0; i < 9000; ++i) text += R"("Step#1", "kernel", "kernels", )";
  EXPECT_THAT(Check(text + "0]", {"Step#", "kernel\""}).counts, ElementsAre(9000, 9000));
  EXPECT_EQ(Check(text + "x]").bytes_read, text.size());
  EXPECT_FALSE(Check(std::string(1 << 20, '[')).valid);
  EXPECT_FALSE(Check("").valid);
}

class OutputFolderTest : public testing::Test {
 protected:
  OutputFolderTest() { fs::create_directories(root_ + "/real"); }
  ~OutputFolderTest() override { fs::remove_all(root_); }

  const std::string root_ =
      fs::canonical(testing::TempDir()).string() + "/folders" + std::to_string(getpid());
};

TEST_F(OutputFolderTest, FollowsOwnLinksAndMakesPrivateFolders) {
  fs::create_symlink("real/../real", root_ + "/link");
  const mode_t mask = umask(0);
  const OutputFolder folder =
      *PrepareOutputFolder(root_ + "//link/./训练 a/", {.ascend_names = true});
  EXPECT_EQ(umask(mask), 0);
  EXPECT_EQ(folder.path, root_ + "/real/训练 a");
  EXPECT_EQ(fs::status(folder.path).permissions(), static_cast<fs::perms>(0750));
}

TEST_F(OutputFolderTest, RefusesWhatCannotBeWrittenAndLeavesNothing) {
  std::ofstream(root_ + "/file") << "12345";
  fs::create_symlink("loop", root_ + "/loop");
  EXPECT_THAT(PrepareOutputFolder(root_ + "/file/x", {}).error(), HasSubstr("is a file"));
  EXPECT_THAT(PrepareOutputFolder(root_ + "/loop", {}).error(), HasSubstr("is a broken link"));
  EXPECT_THAT(PrepareOutputFolder(root_ + "/new/a=b", {.ascend_names = true}).error(),
              HasSubstr("accepts only"));
  EXPECT_FALSE(fs::exists(root_ + "/new"));
  EXPECT_EQ(TreeBytes(root_), 5 + 4);
}

}  // namespace
}  // namespace npud::shim
