// A temporary folder that goes with its owner.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace berth {

class ScratchFolder {
  public:
    ScratchFolder() : path_(std::filesystem::temp_directory_path() / "berth-test-XXXXXX") {
        if (::mkdtemp(path_.data()) == nullptr) std::abort();
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() { std::filesystem::remove_all(path_); }

    const std::string& path() const { return path_; }

    // Makes the folders above the file too, and returns its path.
    std::string write(const std::string& name, const std::string& contents) const {
        const std::filesystem::path file = path_ + "/" + name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream(file) << contents;
        return file;
    }

  private:
    std::string path_;
};

}  // namespace berth
