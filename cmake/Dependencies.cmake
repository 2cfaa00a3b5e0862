# Libraries that several folders use. A folder finds the ones that only it needs.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(tl-expected REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.0)
pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix>=4.0)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
