#include "common/file.hpp"

#include <gmock/gmock.h>

#include "tests/unit/scratch_folder.hpp"

namespace berth {

TEST(File, AReplacedFileReadsBackWholeAndLeavesNoDraft) {
    const ScratchFolder folder;
    const std::string path = folder.write("file", "old");
    const std::string contents(100000, 'x');
    ASSERT_TRUE(replace_file(path, contents, 0644));
    EXPECT_EQ(read_file(path, contents.size()).value(), contents);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(File, AnEndlessFileIsRefusedAtTheLimit) {
    EXPECT_EQ(read_file("/dev/zero", 1000).error().code, EFBIG);
}

TEST(File, AnErrorNamesThePathAndTheCause) {
    EXPECT_EQ(read_file("/no/such", 1).error().message,
              "cannot read /no/such: No such file or directory");
}

}  // namespace berth
