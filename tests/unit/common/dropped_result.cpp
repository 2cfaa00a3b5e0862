// The compiler must warn of this. The test in CMakeLists.txt checks that it does.
#include "common/file.hpp"

void drop_a_result() {
    berth::write_all(1, "");
}
