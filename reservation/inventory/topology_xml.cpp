#include "reservation/inventory/topology_xml.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "common/text.hpp"

namespace berth {
namespace {

constexpr std::string_view kXmlSpace = " \t\r\n";
constexpr size_t kMaxAttributes = 64;  // An object has about 15.

struct Tag {
    std::string_view name;
    bool opens = true;
    bool closes = false;
    std::map<std::string_view, std::string_view> attributes;

    std::string_view operator[](std::string_view key) const {
        const auto found = attributes.find(key);
        return found != attributes.end() ? found->second : "";
    }
};

// Walks through the tags, past text, comments and declarations.
class Tags {
  public:
    explicit Tags(std::string_view xml) : xml_(xml) {}

    // Nothing at the end.
    Result<std::optional<Tag>> next() {
        while ((at_ = xml_.find('<', at_)) != xml_.npos) {
            const std::string_view rest = xml_.substr(at_);
            if (!rest.starts_with("<!") && !rest.starts_with("<?")) return read_tag();
            at_ = xml_.find(rest.starts_with("<!--") ? "-->" : ">", at_);
        }
        return std::nullopt;
    }

    long line() const {
        const std::string_view before = xml_.substr(0, at_);
        return 1 + std::count(before.begin(), before.end(), '\n');
    }

  private:
    bool take(std::string_view text) {
        at_ = std::min(xml_.find_first_not_of(kXmlSpace, at_), xml_.size());
        if (!xml_.substr(at_).starts_with(text)) return false;
        at_ += text.size();
        return true;
    }

    std::string_view take_until(std::string_view ends) {
        const size_t start = at_;
        at_ = std::min(xml_.find_first_of(ends, at_), xml_.size());
        return xml_.substr(start, at_ - start);
    }

    Result<Tag> read_tag() {
        constexpr std::string_view kNameEnds = " \t\r\n=/<>";
        Tag tag;
        ++at_;
        tag.closes = take("/");
        tag.opens = !tag.closes;
        tag.name = take_until(kNameEnds);
        for (tag.closes |= take("/"); !take(">"); tag.closes |= take("/")) {
            const std::string_view key = take_until(kNameEnds);
            const std::string_view quote = !take("=")   ? ""
                                           : take("\"") ? "\""
                                           : take("'")  ? "'"
                                                        : "";
            if (!quote.empty()) tag.attributes[key] = take_until(quote);
            if (quote.empty() || !take(quote) || tag.attributes.size() > kMaxAttributes)
                return fail("{}",
                            at_ == xml_.size() ? "the file is cut short" : "a tag is malformed");
        }
        return tag;
    }

    std::string_view xml_;
    size_t at_ = 0;
};

// In format 3 the kinds of OS device are bits. Berth reads only the network's and OpenFabrics'.
std::string_view osdev_type_in_format_2(std::string_view bits) {
    const unsigned kinds = parse_number<unsigned>(bits).value_or(0);
    return (kinds & 32) != 0 ? "3" : (kinds & 16) != 0 ? "2" : "0";
}

Result<> mend_object(Tag& object, int format) {
    const std::string_view type = object["type"];
    if (type == "PU" || type == "NUMANode") {
        if (parse_number<size_t>(object["os_index"]).value_or(SIZE_MAX) >= kMaxRangeNumbers) {
            return fail("a {} has the os_index '{}', and not a number below the limit of {}", type,
                        object["os_index"].substr(0, 32), kMaxRangeNumbers);
        }
    }
    for (const auto& [key, value] : object.attributes) {
        if (!key.ends_with("cpuset") && !key.ends_with("nodeset")) continue;
        // A set has a word for each 32 members, and "0xf...f" stands for all the rest.
        const size_t words = 1 + std::count(value.begin(), value.end(), ',');
        if (32 * words > kMaxRangeNumbers || (key == "cpuset" && value.find("...") != value.npos))
            return fail("a {} has more than the limit of {} members", key, kMaxRangeNumbers);
    }
    for (const auto& [set, complete] :
         {std::pair("cpuset", "complete_cpuset"), std::pair("nodeset", "complete_nodeset")}) {
        if (object.attributes.contains(set)) object.attributes.emplace(complete, object[set]);
    }
    if (format == 3 && type == "OSDev")
        object.attributes["osdev_type"] = osdev_type_in_format_2(object["osdev_type"]);
    return {};
}

// hwloc wants an object's type first. Its own small parser takes no other quotes or spaces.
std::string opening_text(const Tag& tag) {
    std::string text = fmt::format("<{}", tag.name);
    for (const bool first : {true, false}) {
        for (const auto& [key, value] : tag.attributes) {
            if ((key == "type") == first && value.find_first_of("\"<>") == value.npos)
                text += fmt::format(" {}=\"{}\"", key, value);
        }
    }
    return text + (tag.closes ? "/>\n" : ">\n");
}

class Cleaner {
  public:
    Result<> add(Tag tag) {
        if (!tag.opens) return close(tag.name);
        if (open_.empty()) {
            if (auto started = start(tag); !started) return started;
        }
        const bool is_object = tag.name == "object";
        const bool is_port = tag.name == "info" && tag["name"].starts_with("Port");
        const bool kept = open_.empty() || (open_.back().kept && (is_object || is_port));
        if (kept && is_object) {
            if (auto mended = mend_object(tag, format_); !mended) return mended;
        }
        if (kept) text += opening_text(tag);
        if (!tag.closes) open_.push_back({tag.name, kept});
        if (open_.size() > kMaxXmlDepth)
            return fail("its tags nest deeper than the limit of {}", kMaxXmlDepth);
        return {};
    }

    bool is_complete() const { return format_ > 0 && open_.empty(); }
    bool has_started() const { return format_ > 0; }

    std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

  private:
    struct Element {
        std::string_view name;
        bool kept = false;
    };

    Result<> start(Tag& root) {
        if (root.name != "topology") return fail("it does not start with <topology>");
        const std::string_view version = root["version"];
        format_ = version.empty()
                      ? 1
                      : parse_number<int>(version.substr(0, version.find('.'))).value_or(0);
        if (format_ < 1 || format_ > 3) {
            return fail(
                "its format is {}, and Berth reads 1 to 3; add `--export-xml-flags v2` to lstopo",
                version.substr(0, 32));
        }
        root.attributes.clear();
        if (format_ > 1) root.attributes["version"] = "2.0";
        return {};
    }

    Result<> close(std::string_view name) {
        if (open_.empty() || open_.back().name != name)
            return fail("</{}> closes nothing that is open", name.substr(0, 32));
        if (open_.back().kept) text += fmt::format("</{}>\n", name);
        open_.pop_back();
        return {};
    }

    std::vector<Element> open_;
    int format_ = 0;
};

}  // namespace

Result<std::string> clean_topology_xml(std::string_view xml) {
    if (xml.find('\0') != xml.npos)
        return fail("it is not plain text; if it is UTF-16, save it as UTF-8");
    Tags tags(xml);
    Cleaner cleaner;
    while (!cleaner.is_complete()) {
        auto tag = tags.next();
        if (tag && !*tag)
            return fail("{}",
                        cleaner.has_started() ? "the file is cut short" : "it has no <topology>");
        const auto added = tag ? cleaner.add(std::move(**tag)) : pass_on(tag);
        if (!added) return fail("line {}: {}", tags.line(), printable(added.error().message));
    }
    return std::move(cleaner.text);
}

}  // namespace berth
