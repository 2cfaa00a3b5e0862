#include "spank/keeper/warn.hpp"

#include "common/io_thread.hpp"

namespace berth::keeper {
namespace {

IoThread& syslog_thread() {
    static IoThread thread("syslog", kLogTimeout);
    return thread;
}

}  // namespace

void log_line(int priority, std::string text) {
    syslog_thread().finish(
        [priority, text = std::move(text)] { ::syslog(priority, "%s", text.c_str()); });
}

void flush_log() {
    syslog_thread().drain();
}

}  // namespace berth::keeper
