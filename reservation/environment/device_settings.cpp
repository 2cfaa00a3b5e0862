#include "reservation/environment/device_settings.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/provider.hpp"

namespace berth {
namespace {

using Names = std::initializer_list<std::string_view>;

// A list of components as Open MPI, libfabric and UCX take it: "a,b" or, for all others, "^a,b".
class ComponentList {
  public:
    ComponentList(const Environment& environment, const char* variable)
        : text_(lower_case(trim(lookup(environment, variable).value_or("")))) {}

    bool selects(std::string_view name) const { return !text_.starts_with('^') && lists(name); }

    // For a list of which only the first is tried.
    bool prefers_another_to(std::string_view name) const {
        return selects(name) && !text_.starts_with(name);
    }

    // Whether it leaves none of `names`.
    bool rules_out(Names names) const {
        const bool excludes = text_.starts_with('^');
        return !text_.empty() &&
               std::all_of(names.begin(), names.end(),
                           [&](std::string_view name) { return lists(name) == excludes; });
    }

  private:
    bool lists(std::string_view name) const {
        const auto words = split(text_, "^,;: ");
        return std::find(words.begin(), words.end(), name) != words.end();
    }

    std::string text_;
};

bool libfabric_avoids(const Environment& environment, Names providers) {
    return ComponentList(environment, "FI_PROVIDER").rules_out(providers) ||
           ComponentList(environment, "I_MPI_OFI_PROVIDER").rules_out(providers) ||
           lookup(environment, "I_MPI_FABRICS") == "shm";
}

}  // namespace

bool names_berth_provider(const Environment& environment) {
    return lookup(environment, "FI_PROVIDER") == kProviderName;
}

const char* open_mpi_choice_against_ofi(const Environment& environment) {
    const ComponentList pml(environment, "OMPI_MCA_pml");
    if (pml.rules_out({"cm"}) || !pml.rules_out({"ucx"}) || pml.prefers_another_to("cm"))
        return "OMPI_MCA_pml";
    constexpr int kOfiPriority = 25;
    const char* ob1_priority = "OMPI_MCA_pml_ob1_priority";
    if (!pml.selects("cm") &&
        parse_number<int>(lookup(environment, ob1_priority).value_or("")) > kOfiPriority)
        return ob1_priority;
    const ComponentList mtl(environment, "OMPI_MCA_mtl");
    return mtl.rules_out({"ofi"}) || !mtl.rules_out({"psm2"}) ? "OMPI_MCA_mtl" : nullptr;
}

bool keeps_off_hfi(const Environment& environment) {
    if (names_berth_provider(environment))
        return ComponentList(environment, "BERTH_TRANSPORTS").rules_out({"psm2"});
    return ComponentList(environment, "OMPI_MCA_pml").rules_out({"cm"}) ||
           ComponentList(environment, "OMPI_MCA_mtl").rules_out({"psm2", "ofi"}) ||
           libfabric_avoids(environment, {"psm2", "opx"});
}

bool keeps_off_verbs(const Environment& environment) {
    if (names_berth_provider(environment))
        return ComponentList(environment, "BERTH_TRANSPORTS").rules_out({"verbs"});
    const bool open_mpi_avoids =
        ComponentList(environment, "OMPI_MCA_pml").rules_out({"ucx", "cm"}) &&
        ComponentList(environment, "OMPI_MCA_btl").rules_out({"openib", "ofi", "uct"});
    const ComponentList ucx(environment, "UCX_TLS");
    const bool ucx_avoids =
        (ucx.selects("tcp") || ucx.selects("sm") || ucx.selects("shm")) &&
        ucx.rules_out({"all", "ib", "rc", "rc_v", "rc_x", "rc_verbs", "rc_mlx5", "ud", "ud_v",
                       "ud_x", "ud_verbs", "ud_mlx5", "dc", "dc_x", "dc_mlx5"});
    return open_mpi_avoids || ucx_avoids ||
           libfabric_avoids(environment, {"verbs", "psm3", "mlx", "ucx", "psm2", "opx"});
}

bool allows_ofi_btl(const Environment& environment) {
    return !ComponentList(environment, "OMPI_MCA_btl").rules_out({"ofi"});
}

bool names_ofi_btl(const Environment& environment) {
    return ComponentList(environment, "OMPI_MCA_btl").selects("ofi");
}

bool insists_on_ofi_psm2(const Environment& environment) {
    return ComponentList(environment, "FI_PROVIDER").selects("psm2") ||
           ComponentList(environment, "I_MPI_OFI_PROVIDER").selects("psm2");
}

bool names_psm2(const Environment& environment) {
    return insists_on_ofi_psm2(environment) ||
           ComponentList(environment, "OMPI_MCA_mtl").selects("psm2");
}

bool names_opx(const Environment& environment) {
    const auto variables = {"FI_PROVIDER", "I_MPI_OFI_PROVIDER",
                            "OMPI_MCA_mtl_ofi_provider_include",
                            "OMPI_MCA_opal_common_ofi_provider_include"};
    return std::any_of(variables.begin(), variables.end(), [&](const char* variable) {
        return ComponentList(environment, variable).selects("opx");
    });
}

}  // namespace berth
