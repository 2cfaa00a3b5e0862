# A project of its own, which knows Berth only as installed.
cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(berth 0.1 REQUIRED)
add_executable(ring ${EXAMPLES}/ring.c)
target_link_libraries(ring PRIVATE berth::berth)
