#include "common/format.hpp"

#ifdef BERTH_FORMATTER
template BERTH_FORMATTER;
#endif
