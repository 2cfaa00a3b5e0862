// Makes the value tables that a node's ranks ask for, and withdraws what is out of date.
#pragma once

#include <map>

#include "common/environment.hpp"
#include "common/fd.hpp"
#include "common/linkage.hpp"
#include "pmi_server/tables/format.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

struct TableValue {
    table::Kind kind = table::Kind::absent;
    std::string bytes;
};

// What the PMIx library now has of another node's rank. Absent for a local one.
using FindValue = std::function<TableValue(int rank, const std::string& key)>;

std::string make_table(int ranks, const std::string& key, const FindValue& find);

// Whether preloading the reader can help `program`, and cannot harm it.
bool may_preload(const Linkage& program, const std::string& own_loader, const Environment& step);

class TableServer {
  public:
    static Result<std::unique_ptr<TableServer>> open(Loop& loop, const std::string& folder,
                                                     int ranks, FindValue find);

    // Each is due before the library is given newer data: of one rank, or of any.
    void withdraw(int rank);
    void withdraw_all();

  private:
    TableServer(int ranks, FindValue find) : ranks_(ranks), find_(std::move(find)) {}
    void serve();
    const Fd* table_for(const std::string& key);

    int ranks_;
    FindValue find_;
    std::map<std::string, Fd> tables_;
    Fd socket_;
    Watch watch_;
};

}  // namespace berth::pmi
